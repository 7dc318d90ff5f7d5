"""Replays mla-small through the Python package, with NumPy alone. Run as a script, it is one rank under mpirun."""

import json
import sys
from pathlib import Path

import numpy as np

import dspark

EXPECTED = json.loads((Path(__file__).parents[1] / "conformance/mla-small/expected.json").read_text())["rounds"]
PROMPT_TOKENS = 50
CONFIDENCE_TOLERANCE = 0.03


def read_tensor(path, name):
    """BF16 comes back as float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entry = json.loads(data[8:start])[name]
    values = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
    if entry["dtype"] == "I64":
        return np.frombuffer(values, "<i8")
    return (np.frombuffer(values, "<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def load(case, **settings):
    return dspark.Drafter(case / "drafter", target=case / "target", **{"tokens": 7, **settings})


def check_replay(drafter, case, convert=lambda taps: taps):
    rounds = []
    for path in sorted((case / "captures").iterdir()):
        taps, tokens = read_tensor(path, "hidden_states"), read_tensor(path, "token_ids")
        with drafter.open() as request:
            length, position = 0, PROMPT_TOKENS
            while position + drafter.tokens < len(tokens):
                request.extend(convert(taps[length:position]))
                (draft,) = drafter.propose([request], [tokens[position]])
                rounds.append((path.stem, position, draft))
                accepted = np.cumprod(tokens[position + 1 :][: drafter.tokens] == draft.tokens).sum()
                length, position = position, position + 1 + accepted
    for (name, position, draft), expected in zip(rounds, EXPECTED, strict=True):
        assert (name, position, draft.tokens) == (expected["request"], expected["position"], expected["drafts"])
        np.testing.assert_allclose(draft.confidence, expected["confidence"], rtol=0, atol=CONFIDENCE_TOLERANCE)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    drafter = load(folder, device="cpu", tensor_parallel=True)
    check_replay(drafter, folder)
    left_open = drafter.open()
    print("matches")
