"""An engine's requests at a draft service, which may be full, lost or back at any time. It knows nothing of vLLM."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dspark

RETRY_S = 1.0


@dataclass
class Rows:
    """What a pass kept of one request."""

    name: str
    position: int
    tokens: list[int]
    taps: Any
    anchor: int
    """Negative: no drafts are wanted."""
    temperature: float
    seed: int


@dataclass
class _Sequence:
    tokens: list[int]
    salt: int
    request: dspark.Request | None = None
    keyed_pages: int = 0
    retry_at: float = 0.0


def _keep_trying(method: weakref.WeakMethod[Callable[[], bool]]) -> None:
    """Until the method succeeds, its object is gone or the program ends."""
    while True:
        threading.main_thread().join(RETRY_S)
        attempt = method() if threading.main_thread().is_alive() else None
        if attempt is None or attempt():
            return
        del attempt


class ServiceClient:
    """Only the constructor raises, for a service that does not fit, a missing key, or a host name that is unknown."""

    def __init__(self, connect: Callable[[], dspark.Drafter], log: logging.Logger) -> None:
        self._connect, self._log = connect, log
        self._sequences: dict[str, _Sequence] = {}
        self._drafter: dspark.Drafter | None = None
        self._warn_at = 0.0
        try:
            self._drafter = connect()
        except (dspark.RunError, OSError) as error:
            self._lose(error)

    def add(self, name: str, tokens: list[int], salt: int) -> None:
        """Announce a request with its tokens so far. One that was preempted goes on with the context that it had."""
        sequence = self._sequences.setdefault(name, _Sequence([], salt))
        if sequence.tokens != tokens[: len(sequence.tokens)]:
            self._close(sequence)
        sequence.tokens = list(tokens)

    def finish(self, names: Iterable[str]) -> None:
        for name in names:
            if sequence := self._sequences.pop(name, None):
                self._close(sequence)

    def draft(self, batch: Sequence[Rows]) -> dict[str, dspark.Draft]:
        """The drafts that are to be had, for requests that have been added."""
        # A request may share the prefix that another brings in the same pass, so that one goes first.
        batch = sorted((rows for rows in batch if rows.name in self._sequences), key=lambda rows: rows.position)
        for rows in batch:
            known = self._sequences[rows.name].tokens
            known += rows.tokens[len(known) - rows.position :]
        drafter = self._drafter
        if drafter is None:
            return {}
        try:
            ready = [(rows, request) for rows in batch if (request := self._extend(drafter, rows)) and rows.anchor >= 0]
            drafts: dict[str, dspark.Draft] = {}
            for first in range(0, len(ready), drafter.max_batch):
                drafts |= self._propose(drafter, ready[first : first + drafter.max_batch])
        except dspark.RunError as error:
            self._lose(error)
            return {}
        return drafts

    def _extend(self, drafter: dspark.Drafter, rows: Rows) -> dspark.Request | None:
        sequence, end = self._sequences[rows.name], rows.position + len(rows.tokens)
        if sequence.request and sequence.request.length < rows.position:
            self._close(sequence)
        if sequence.request is None and time.monotonic() < sequence.retry_at:
            return None
        try:
            request = sequence.request = sequence.request or self._open(drafter, sequence, rows)
            if request.length < end:
                request.extend(rows.taps[request.length - rows.position :])
            if len(sequence.tokens) >= (sequence.keyed_pages + 1) * dspark.PAGE_TOKENS:
                keys = dspark.page_keys(sequence.tokens[sequence.keyed_pages * dspark.PAGE_TOKENS :], sequence.salt)
                request.add_page_keys(keys)
                sequence.keyed_pages += len(keys)
        except dspark.InputError as error:
            self._refuse(sequence, error)
            return None
        return request if request.length == end else None

    def _open(self, drafter: dspark.Drafter, sequence: _Sequence, rows: Rows) -> dspark.Request:
        keys = dspark.page_keys(sequence.tokens, sequence.salt)
        sequence.keyed_pages = len(keys)
        # Sharing more than the engine does would be faster, and so tell one of its tenants about another's prompt.
        return drafter.open(
            rows.temperature, rows.seed, page_keys=keys, first_position=rows.position, share_up_to=rows.position
        )

    def _propose(self, drafter: dspark.Drafter, ready: list[tuple[Rows, dspark.Request]]) -> dict[str, dspark.Draft]:
        try:
            drafts = drafter.propose([request for _, request in ready], [rows.anchor for rows, _ in ready])
        except dspark.InputError as error:
            if len(ready) > 1:  # Only the one at fault goes without.
                return {name: draft for one in ready for name, draft in self._propose(drafter, [one]).items()}
            self._refuse(self._sequences[ready[0][0].name], error)
            return {}
        return {rows.name: draft for (rows, _), draft in zip(ready, drafts, strict=True)}

    def _refuse(self, sequence: _Sequence, error: Exception) -> None:
        self._close(sequence)
        sequence.retry_at = time.monotonic() + RETRY_S
        self._warn(f"a request goes without drafts for now: {error}")

    @staticmethod
    def _close(sequence: _Sequence) -> None:
        if sequence.request:
            sequence.request.close()
        sequence.request = None

    def _lose(self, error: Exception) -> None:
        self._drafter = None
        for sequence in self._sequences.values():
            self._close(sequence)
        self._warn_of_absence(error)
        # Not only during passes: a prompt that the service misses has poor drafts to its end.
        threading.Thread(target=_keep_trying, args=[weakref.WeakMethod(self._reconnect)]).start()

    def _reconnect(self) -> bool:
        try:
            self._drafter = self._connect()
        except Exception as error:
            self._warn_of_absence(error)
            return False
        self._warn_at = 0.0
        self._log.info("dspark: the service is back")
        return True

    def _warn_of_absence(self, error: Exception) -> None:
        self._warn(f"there are no drafts until the service is back: {error}")

    def _warn(self, message: str) -> None:
        """At most one a minute."""
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + 60
            self._log.warning("dspark: %s", message)
