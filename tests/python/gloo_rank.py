"""One of the PyTorch processes that replay a conformance case together, with nothing but a Gloo group.

gloo_rank.py RANK STORE_FILE CASE_FOLDER CASE_NAME DEVICE TRANSPORT
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from replay_case import CONFIDENCE_TOLERANCE, read_tensor

import dspark

rank, store, folder, name, device, transport = sys.argv[1:]
case = Path(folder)
torch.distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
drafter = dspark.Drafter(
    case / "drafter",
    target=case / "target",
    taps="prefix",
    device=device,
    collectives=transport,
    ranks=dspark.Ranks.of(),
)
pool = [torch.zeros(20, layer.heads, 128, layer.row_bytes, dtype=torch.uint8) for layer in drafter.cache_layers()]
drafter.bind_cache([layer.to(device) for layer in pool])


def on_device(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=device)


table = on_device([list(range(19, -1, -1))])
tokens, confidence = on_device([[0] * drafter.tokens]), on_device([[0] * drafter.tokens], torch.float32)
lengths = {}
for expected in json.loads((Path(__file__).parents[1] / "conformance" / name / "expected.json").read_text())["rounds"]:
    path = case / "captures" / f"{expected['request']}.safetensors"
    length, position = lengths.get(path, 0), expected["position"]
    lengths[path] = position
    drafter.step(
        on_device(read_tensor(path, "hidden_states")[length:position, : len(drafter.tap_layers)], torch.bfloat16),
        row_starts=on_device([0, position - length]),
        positions=on_device([length]),
        anchors=on_device([read_tensor(path, "token_ids")[position]]),
        block_tables=table,
        tokens=tokens,
        confidence=confidence,
    )
    sure = expected["sure"]
    assert tokens[0, :sure].tolist() == expected["drafts"][:sure]
    np.testing.assert_allclose(confidence[0, :sure].cpu(), expected["confidence"][:sure], atol=CONFIDENCE_TOLERANCE)

del drafter
print("matches")
