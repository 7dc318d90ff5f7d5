"""How work runs: compiled, and from a CUDA graph, since so small a model is otherwise bound by launches."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

T = TypeVar("T")
compiled = partial(torch.compile, dynamic=False)
compiled_mask, compiled_attention = compiled(create_block_mask), compiled(flex_attention)


def graphed(step: Callable[[], T]) -> Callable[[], T]:
    """Runs `step` once, then returns it as a CUDA graph if it can be captured."""
    step()
    if DEVICE.type != "cuda":
        return step
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            result = step()
    except RuntimeError:
        logging.exception("Going on without a CUDA graph")
        return step

    def replay() -> T:
        graph.replay()
        return result

    return replay
