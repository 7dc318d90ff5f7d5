"""How the native module takes an array that is on a GPU."""

import sys
from typing import Any


def export(array: Any, stream: int) -> Any:
    """A DLPack capsule that is ordered on `stream` of the array's GPU. PyTorch exports only from its current one."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return array.__dlpack__(stream=stream)
    with torch.cuda.device(array.device):
        return array.__dlpack__(stream=stream)
