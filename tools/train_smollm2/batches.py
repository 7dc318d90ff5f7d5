"""Training batches. The target taps the corpus as training goes, so no taps are stored."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from .device import DEVICE, compiled_attention, compiled_mask, graphed
from .drafter import TAPS
from .target import Target

streams = torch.get_device_module(DEVICE)


def windows(corpus: Tensor, size: int) -> Iterator[Tensor]:
    """Yields `size` rows at a time, each window starting a conversation, reshuffling every epoch."""
    starts = torch.nonzero(corpus[:, 1] == 0)[:, 0]
    lengths = starts.diff(append=starts.new_tensor([len(corpus)]))
    while True:
        order = torch.randperm(len(starts), device=DEVICE)
        moved = lengths[order].cumsum(0) - lengths[order]
        shifts = (starts[order] - moved).repeat_interleave(lengths[order])
        shuffled = corpus[torch.arange(len(corpus), device=DEVICE) + shifts]
        end = 0
        for start in moved.tolist():
            if end <= start <= len(corpus) - size:
                end = start + size
                yield shuffled[start:end]
        logging.info("End of an epoch")


class Batches:
    """Runs the target over windows of the corpus, giving the arguments of the drafter's forward pass."""

    def __init__(self, target: Target, corpus: Tensor, size: int) -> None:
        self.target, self.windows = target, windows(corpus, size)
        self.rows = next(self.windows).long()
        self.documents = torch.empty(size, dtype=torch.long, device=DEVICE)
        self.tap = graphed(self._tap)
        self.ready = self.tap()
        self.stream = streams.Stream()

    def draw(self) -> dict[str, Tensor]:
        """Returns the batch that is ready, and starts the next one beside the drafter's step."""
        streams.current_stream().wait_stream(self.stream)
        batch = {name: tensor.clone() for name, tensor in self.ready.items()}
        self.rows.copy_(next(self.windows))
        self.stream.wait_stream(streams.current_stream())
        with streams.stream(self.stream):
            self.ready = self.tap()
        return batch

    def _tap(self) -> dict[str, Tensor]:
        tokens, positions, answers = self.rows.T.contiguous()
        documents = torch.cumsum(positions == 0, 0, out=self.documents)

        def visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (documents[key] == documents[query])

        def attend(_layer: int, *qkv: Tensor) -> Tensor:
            q, k, v = (heads.transpose(0, 1)[None] for heads in qkv)
            return compiled_attention(q, k, v, block_mask=mask, enable_gqa=True)[0].transpose(0, 1)

        mask = compiled_mask(visible, None, None, len(tokens), len(tokens), DEVICE)
        taps, last = self.target.run(tokens, positions, attend, TAPS)
        return {
            "hidden_states": torch.cat(taps, 1)[None],
            "verifier_last_hidden_states": last.bfloat16()[None],
            "input_ids": tokens[None],
            "position_ids": positions[None],
            "document_ids": documents[None],
            "loss_mask": answers[None],
        }
