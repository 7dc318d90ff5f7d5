from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, Protocol, SupportsIndex

import numpy as np

__version__: str

class _Array(Protocol):
    """Anything with DLPack, on the host or the drafter's GPU."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> Any: ...

class InputError(ValueError):
    """A file, a setting or an argument is wrong. The call has changed nothing."""

class RunError(RuntimeError):
    """A peer, a device or the server failed. The drafter is of no further use."""

class Draft:
    @property
    def tokens(self) -> list[int]: ...
    @property
    def confidence(self) -> list[float]:
        """Each token's predicted chance of being accepted, if those before it are. Empty without a confidence head."""

    @property
    def probabilities(self) -> np.ndarray[tuple[int, int], np.dtype[np.float32]] | None:
        """[tokens, vocabulary]: the distribution that each token was drawn from. None for a greedy draft."""

class Request:
    """One sequence in a drafter's cache. Its pages are freed when it is closed or collected."""

    def extend(self, taps: _Array) -> None:
        """Append [rows, taps, hidden]: the positions that the target kept. The array is free again on return."""

    def close(self) -> None: ...
    def __enter__(self) -> Request: ...
    def __exit__(self, *exception: object) -> None: ...

class Drafter:
    """Calls release the GIL, and those of different threads take turns."""

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        target: str | PathLike[str] | None = None,
        embedding: _Array | None = None,
        lm_head: _Array | None = None,
        first_token: int = 0,
        tensor_parallel: bool = False,
        **settings: str | float | None,
    ) -> None:
        """Load a checkpoint into this process.

        With `tensor_parallel`, each rank of mpirun or srun loads a shard, and all must make the same calls.

        `settings` are an experiment's `drafter` and `runtime` keys, and `taps`. `embedding` and `lm_head` are the
        caller's rows from `first_token` on. They are read in place where that is possible, and otherwise copied.
        """

    @property
    def device(self) -> str:
        """Where it takes arrays, as PyTorch writes it: "cuda:0", or "cpu", which a remote drafter also says."""

    @property
    def hidden(self) -> int: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def tap_layers(self) -> list[int]:
        """The target's 0-based layers whose outputs are tapped."""

    @property
    def tap_width(self) -> int: ...
    @property
    def tap_kind(self) -> Literal["prefix", "attn_res"]: ...
    @property
    def tokens(self) -> int:
        """Drafts per round."""

    @property
    def block_rows(self) -> int: ...
    @property
    def mask_token(self) -> int: ...
    @property
    def max_batch(self) -> int: ...
    @property
    def max_positions(self) -> int: ...
    def can_reserve(self, tokens: int) -> bool: ...
    def open(self, temperature: float = 0, seed: int = 0, *, reserve_tokens: int = 0) -> Request:
        """Start a sequence. Up to a context of `reserve_tokens`, it never finds the cache full."""

    def propose(
        self, requests: Sequence[Request], anchors: Sequence[SupportsIndex], *, embeddings: _Array | None = None
    ) -> list[Draft]:
        """Draft what follows each anchor: the token that the target has sampled but not processed.

        `embeddings`, [requests, block_rows, hidden], stand in for those of each anchor and its mask tokens.
        """

def connect(
    address: str,
    *,
    secret_file: str | PathLike[str] | None = None,
    timeout_s: float = 30,
    hidden: int | None = None,
    vocabulary: int | None = None,
    tap_layers: Sequence[int] | None = None,
    tap_kind: Literal["prefix", "attn_res"] | None = None,
) -> Drafter:
    """The drafter of the `dspark serve` at "host:port". It is refused unless it fits what is given of the target."""
