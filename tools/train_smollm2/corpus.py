"""Have the target write prompts and answer them, for a fixed time."""

import argparse
import logging
import math
import time
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoTokenizer

from .decode_attention import attend_to_cache
from .device import DEVICE, compiled, graphed
from .tape import CAPACITY, Tape
from .target import TARGET, Target

MIN_P = 0.02  # prompts never use a token this much less likely than the best


@compiled
def sample(logits: Tensor, temperature: Tensor, min_p: Tensor) -> Tensor:
    logits = logits.float()
    allowed = logits >= logits.amax(1, keepdim=True) + min_p.log()[:, None]
    gumbel = -(-torch.rand_like(logits).clamp_min(1e-20).log()).log()
    return torch.where(allowed, logits + temperature[:, None] * gumbel, -math.inf).argmax(1)


class Decoder:
    """Each slot runs along the tape one token a step, so none ever waits for another."""

    def __init__(self, target: Target, tape: Tape, slots: int) -> None:
        self.target, self.tape = target, tape
        config = target.config
        shape = (config.num_hidden_layers, 2, slots, config.num_key_value_heads, CAPACITY, config.head_dim)
        self.cache = torch.empty(shape, dtype=torch.bfloat16, device=DEVICE)
        self.slots = torch.arange(slots, device=DEVICE)
        start = tape.starts[self.slots * len(tape.starts) // slots]
        self.token, self.entry = tape.token[start], start + 1
        self.position, self.filled = torch.zeros_like(start), torch.zeros_like(start)

    def step(self) -> Tensor:
        """Returns each slot's next token, its position and whether it is part of an answer."""
        tape, entry = self.tape, self.entry
        _, hidden = self.target.run(self.token, self.position, self._attend)
        drawn = sample(self.target.logits(hidden), tape.temperature[entry], MIN_P * ~tape.answer[entry])
        ended = tape.ends[tape.ender[entry], drawn] | (self.filled >= tape.limit[entry])
        entry = (entry + ((tape.token[entry] < 0) & ended)) % len(tape.token)
        fixed = tape.token[entry] >= 0
        self.token.copy_(torch.where(fixed, tape.token[entry], drawn))
        self.position.copy_(torch.where(tape.first[entry], 0, self.position + 1))
        self.filled.copy_(torch.where(fixed, 0, self.filled + 1))
        self.entry.copy_(entry + fixed)
        return torch.stack([self.token, self.position, tape.answer[entry].long()], 1).int()

    def _attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = self.cache[layer]
        keys[self.slots, :, self.position], values[self.slots, :, self.position] = k, v
        slots, groups, dim = k.shape
        q = q.contiguous()
        outputs = torch.empty_like(q)
        attend_to_cache[(slots * groups,)](
            q, keys, values, self.position, outputs, groups, q.shape[1] // groups, CAPACITY, dim, 32, num_warps=2
        )
        return outputs


def write_corpus(decoder: Decoder, deadline: float) -> Tensor:
    """Returns whole conversations end to end, as rows of (token, position, is answer)."""
    step = graphed(decoder.step)
    steps: list[Tensor] = []
    while not steps or time.monotonic() < deadline:
        steps.append(torch.stack([step().clone() for _ in range(64)], 1).cpu())
    rows = torch.cat(steps, 1)
    begun = (rows[..., 1] == 0).cumsum(1)
    return rows[(begun > 0) & (begun < begun[:, -1:])]


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(
        "python -m train_smollm2.corpus", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the file for the corpus")
    parser.add_argument("--seconds", type=float, default=100, help="how long it runs")
    parser.add_argument("--slots", type=int, default=3072, help="conversations at a time")
    parser.add_argument("--seed", type=int, default=0, help="of the scripts and the sampling")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(args.seed)
    torch._dynamo.config.suppress_errors = True  # run uncompiled rather than stop

    tape = Tape(AutoTokenizer.from_pretrained(TARGET), 16 * args.slots, args.seed)
    rows = write_corpus(Decoder(Target(TARGET), tape, args.slots), start + args.seconds)
    torch.save(rows, args.output)
    logging.info("%d conversations, %d tokens, %d in answers", (rows[:, 1] == 0).sum(), len(rows), rows[:, 2].sum())


if __name__ == "__main__":
    main()
