"""The drafter's data: the target's greedy continuations of the training text, with their taps."""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor

from .device import ACTIVATION_TYPE, mixed_precision, recorded
from .shapes import CONTEXT, HIDDEN, TAPS
from .target import Target
from .text import random_windows

ROLLOUT_BATCH = 4096
SHORTEST_PROMPT, LONGEST_PROMPT = 8, 96


@dataclass(frozen=True)
class Rollouts:
    tokens: Tensor  # [count, CONTEXT + 1]
    taps: Tensor  # [count, CONTEXT, taps * HIDDEN]
    prompt_lengths: Tensor  # [count, 1]


def roll_out(target: Target, text: Tensor, count: int) -> Rollouts:
    """Rounds `count` down to whole batches. Prompts are fed a token at a time too, so all steps are alike."""
    batch = min(count, ROLLOUT_BATCH)
    count -= count % batch
    rollouts = Rollouts(
        random_windows(text, count, CONTEXT + 1),
        torch.empty(count, CONTEXT, len(TAPS) * HIDDEN, dtype=ACTIVATION_TYPE),
        torch.randint(SHORTEST_PROMPT, LONGEST_PROMPT + 1, (count, 1)),
    )
    caches = target.new_caches(batch, ACTIVATION_TYPE)
    current = torch.zeros(batch, 1, dtype=torch.long)
    predicted = torch.zeros_like(current)
    taps = torch.zeros_like(rollouts.taps[:batch, :1])

    def decode() -> None:
        with torch.no_grad(), mixed_precision():
            logits, tapped = target(current, caches)
        predicted.copy_(logits.argmax(-1))
        taps.copy_(torch.cat(tapped, -1))

    step = recorded(decode)
    for first in range(0, count, batch):
        rows = slice(first, first + batch)
        for cache in caches:
            for tensor in vars(cache).values():
                tensor.zero_()
        for position in range(CONTEXT):
            current.copy_(rollouts.tokens[rows, position, None])
            step()
            rollouts.taps[rows, position, None] = taps
            following = rollouts.tokens[rows, position + 1, None]
            following.copy_(following.where(position + 1 < rollouts.prompt_lengths[rows], predicted))
    logging.info("the target writes %r", "".join(map(chr, rollouts.tokens[0].tolist())))
    return rollouts
