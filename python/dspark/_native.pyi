from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, Protocol, SupportsIndex

import numpy as np

from dspark._types import CacheLayer, Ranks

__version__: str
PAGE_TOKENS: int

class _Array(Protocol):
    """Anything with DLPack, on the host or the drafter's GPU."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> Any: ...

class InputError(ValueError):
    """A file, a setting or an argument is wrong. The call has changed nothing."""

class CacheFull(InputError):  # noqa: N818 (as queue.Full, and as in C++)
    """The call may succeed once other requests have closed."""

class RunError(RuntimeError):
    """A peer, a device or the server failed. A local drafter is of no further use; a remote one connects again."""

class Draft:
    @property
    def tokens(self) -> list[int]: ...
    @property
    def confidence(self) -> list[float]:
        """Each token's predicted chance of being accepted, if those before it are. Empty without a confidence head."""

    @property
    def distributions(self) -> list[dict[int, float]]:
        """For each sampled token, those of its `probabilities` that are not 0: at most 1,024."""

    @property
    def probabilities(self) -> np.ndarray[tuple[int, int], np.dtype[np.float32]] | None:
        """[tokens, vocabulary]: the distribution that each token was drawn from. None for a greedy draft."""

class Request:
    """One sequence in a drafter's cache. Its pages are freed when it is closed or collected."""

    def extend(self, taps: _Array) -> None:
        """Append [rows, taps, hidden]: the positions that the target kept. The array is free again on return."""

    @property
    def length(self) -> int:
        """Where the next `extend` begins: at first, the end of the shared pages, or `first_position`."""

    def add_page_keys(self, keys: Sequence[Sequence[int]]) -> None:
        """Key the pages that follow those with keys. dspark/drafter.h says when that has no effect."""

    def reserve(self, tokens: int) -> None:
        """Raise the reservation. `step` stores nothing beyond it."""

    def confirm(self, length: int) -> None:
        """Say how many positions the steps so far have stored. Its keyed pages below that can then be shared."""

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
        ranks: Ranks | None = None,
        **settings: str | float | None,
    ) -> None:
        """Load a checkpoint into this process.

        With `tensor_parallel`, each rank of mpirun or srun loads a shard, and all must make the same calls. With
        `ranks`, each of those does, without MPI.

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
    @property
    def has_confidence(self) -> bool: ...
    def can_reserve(self, tokens: int) -> bool: ...
    def open(
        self,
        temperature: float = 0,
        seed: int = 0,
        *,
        reserve_tokens: int = 0,
        page_keys: Sequence[Sequence[int]] = (),
        first_position: int = 0,
        tenant: int = 0,
        share_up_to: int = ...,
    ) -> Request:
        """Start a sequence. Up to a context of `reserve_tokens`, it never finds the cache full.

        It shares the pages of `page_keys` that earlier requests of its `tenant` have left, up to the position
        `share_up_to`. Positions between those and `first_position` are left out of its context.
        """

    def propose(
        self, requests: Sequence[Request], anchors: Sequence[SupportsIndex], *, embeddings: _Array | None = None
    ) -> list[Draft]:
        """Draft what follows each anchor: the token that the target has sampled but not processed.

        `embeddings`, [requests, block_rows, hidden], stand in for those of each anchor and its mask tokens.
        """

    def step(
        self,
        taps: _Array | Sequence[_Array],
        *,
        row_starts: _Array,
        positions: _Array,
        rejected: _Array | None = None,
        anchors: _Array | None = None,
        requests: Sequence[Request] = (),
        block_tables: _Array | Sequence[_Array] | None = None,
        temperatures: _Array | None = None,
        seeds: _Array | None = None,
        tokens: _Array | None = None,
        confidence: _Array | None = None,
        logits: _Array | None = None,
        status: _Array | None = None,
        output_rows: _Array | None = None,
        stream: int | None = None,
    ) -> None:
        """Enqueue one pass on `stream`, by default PyTorch's current one: store the kept rows, and draft after them.

        Every array lies on the drafter's device, and is defined in dspark/step.h. The batch is `len(positions)`.
        `taps` is [rows, taps, hidden], or a list of such arrays or of [rows, hidden] ones. `tokens`, `confidence`,
        `logits` and `status` are written.
        """

    def cache_layers(self) -> list[CacheLayer]: ...
    def bind_cache(self, layers: Sequence[_Array], tables: Sequence[int] | None = None) -> None:
        """Replace the cache with the caller's: for each layer, [blocks, heads, block tokens, row] of any type.

        `tables` says which of a step's `block_tables` each layer follows; by default, the first.
        """

    def reload(self, path: str | PathLike[str]) -> None:
        """Replace the weights in place. Open requests keep their cache rows, but no later request shares them."""

def page_keys(tokens: Sequence[SupportsIndex], salt: int = 0) -> list[list[int]]:
    """A key for each whole page of PAGE_TOKENS tokens. `salt` stands for all else that their taps depend on."""

def read_tap_config(path: str | PathLike[str]) -> tuple[str, list[int], int, int]:
    """A drafter's tap kind, tap layers, tap width and vocabulary, from its config.json alone."""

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
