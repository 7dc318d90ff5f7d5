#!/usr/bin/env python3
"""Write sample.safetensors with the `safetensors` package, so that the reader is tested against the real writer."""

from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

values = np.array([[1.0, -2.5, 0.0], [0.15625, 384.0, -(2.0**-20)]])
tensors = {
    "bf16": values.astype(ml_dtypes.bfloat16),
    "f16": values.astype(np.float16),
    "f32": values.astype(np.float32),
    "ids": np.array([7, -1, 2**40], dtype=np.int64),
    "mask": np.array([True, False, True]),
    "scalar": np.array(3, dtype=np.int32),
    "empty": np.zeros((0, 4), dtype=np.float32),
}
save_file(tensors, Path(__file__).with_name("sample.safetensors"), metadata={"format": "np", "note": 'a "b" \u00e9'})
