"""What teaches the target not to loop, as a small model's greedy text otherwise does within a line or two."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .shapes import VOCABULARY

LONGEST_MATCH = 16
NATS_PER_BYTE = 0.5


def echoes(tokens: Tensor) -> Tensor:
    """[batch, rows, vocabulary]: for each next byte, how many of the latest bytes have led to it before."""
    same = (tokens[:, :, None] == tokens[:, None, :]).tril(-1).to(torch.uint8)
    match = same  # [batch, now, earlier]: the length of the common suffix
    for _ in range(LONGEST_MATCH - 1):
        match = same * (F.pad(match[:, :-1, :-1], (1, 0, 1, 0)) + 1)
    followed_by = tokens.roll(-1, 1)[:, None].expand_as(match)
    return torch.zeros(*tokens.shape, VOCABULARY).scatter_reduce_(2, followed_by, match.float(), "amax")


def repetition_penalty(tokens: Tensor, lengths: Tensor) -> Tensor:
    """From the `echoes`. Only the first byte of a word has one, which leaves spelling alone."""
    # The space itself always matches.
    return NATS_PER_BYTE * (lengths - 1).relu() * (tokens == ord(" "))[..., None]
