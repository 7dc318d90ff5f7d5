"""The plain values of the interface."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple


class CacheLayer(NamedTuple):
    """What one token takes of one layer's cache, on this rank."""

    heads: int
    row_bytes: int
    """For each head."""
    window: int | None
    """How many of the context's last rows the layer reads. None: all."""


class StepStatus(IntEnum):
    """What a step made of one request. Without drafts, its tokens are 0 and certain, so verifying them stays exact."""

    DRAFTED = 0
    SKIPPED = 1
    """Its position or its anchor said so."""
    NO_ROOM = 2
    """It has outgrown its reservation, its block table or `max_positions`."""
    NOT_FINITE = 3


class Ranks(NamedTuple):
    """The processes that share a drafter, joined by the caller's own all-gather."""

    rank: int
    size: int
    all_gather: Callable[[bytes], bytes]
    """Returns every rank's bytes, which are equally many, in rank order."""

    @classmethod
    def of(cls, group: Any = None) -> "Ranks":
        """Those of a torch.distributed group that takes CPU tensors, such as Gloo's. Default: the world."""
        import torch

        size = torch.distributed.get_world_size(group)

        def all_gather(mine: bytes) -> bytes:
            gathered = bytearray(size * len(mine))
            parts = torch.frombuffer(gathered, dtype=torch.uint8).chunk(size)
            torch.distributed.all_gather(list(parts), torch.frombuffer(bytearray(mine), dtype=torch.uint8), group)
            return bytes(gathered)

        return cls(torch.distributed.get_rank(group), size, all_gather)
