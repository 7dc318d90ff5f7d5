"""How the native module takes a caller's arrays."""

import sys
from typing import Any

_CPU = 1
_NO_ORDERING = -1


def _is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def export(array: Any, stream: int) -> Any:
    """A DLPack capsule that is ordered on `stream` of the array's GPU. PyTorch exports only from its current one."""
    if not _is_tensor(array):
        return array.__dlpack__(stream=stream)
    with sys.modules["torch"].cuda.device(array.device):
        return array.__dlpack__(stream=stream)


def view(array: Any) -> Any:
    """The array's memory, ordered on no stream."""
    if _is_tensor(array):
        return sys.modules["torch"].to_dlpack(array)
    return array if array.__dlpack_device__()[0] == _CPU else array.__dlpack__(stream=_NO_ORDERING)


def current_stream(array: Any) -> int:
    """PyTorch's current stream on a tensor's GPU. DLPack has no way to ask any other library."""
    if not _is_tensor(array):
        raise TypeError("step needs a stream, unless its arrays are PyTorch's")
    return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)
