"""How work runs: on a GPU in bf16 and from a CUDA graph, since so small a model is otherwise bound by launches."""

import gc
from collections.abc import Callable

import torch

ON_GPU = torch.cuda.is_available()
ACTIVATION_TYPE = torch.bfloat16 if ON_GPU else torch.float32
WARM_UP_CALLS = 2


def use_best_device() -> None:
    if not ON_GPU:
        return
    torch.set_default_device("cuda")
    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a kernel for each shape


def mixed_precision() -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled=ON_GPU, cache_enabled=False)


def recorded(step: Callable[[], None]) -> Callable[[], None]:
    """A faster `step`, which must keep its inputs and outputs in place. Recording runs it a few times."""
    if not ON_GPU:
        return step
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            step()
    gc.collect()  # freeing an earlier graph during the recording would end it
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay
