import contextlib
import ctypes
import subprocess
import sys

import numpy as np
import pytest
from replay_case import check_replay, load, read_tensor

import dspark
from dspark import _dlpack

torch = pytest.importorskip("torch")


def test_torch_can_be_imported_after_dspark():
    subprocess.run([sys.executable, "-c", "import dspark; import torch"], check=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_tensors_reproduce_the_conformance_case(case, device, dtype):
    check_replay(load(case, device=device), case, lambda taps: torch.tensor(taps, device=device, dtype=dtype))


def test_reads_the_callers_embedding_and_lm_head_in_place(case, device):
    embedding, lm_head = (
        torch.tensor(read_tensor(next((case / folder).glob(files)), name), device=device, dtype=torch.bfloat16)
        for folder, files, name in [
            ("drafter", "*.safetensors", "embed_tokens.weight"),
            ("target", "*.safetensors", "language_model.lm_head.weight"),
        ]
    )
    drafter = dspark.Drafter(case / "drafter", embedding=embedding, lm_head=lm_head, device=device)
    del embedding
    check_replay(drafter, case)
    lm_head.neg_().sum().item()
    with pytest.raises(AssertionError):
        check_replay(drafter, case)


def test_copies_an_lm_head_that_it_cannot_read_in_place(case, device):
    head = torch.tensor(read_tensor(next((case / "target").glob("*.safetensors")), "language_model.lm_head.weight"))
    misaligned = torch.empty(head.numel() + 4, dtype=torch.bfloat16, device=device)[4:].view_as(head).copy_(head)
    for lm_head in [torch.nn.Parameter(head), head.to(device), head.bfloat16(), misaligned]:
        check_replay(dspark.Drafter(case / "drafter", lm_head=lm_head, device=device), case)


def test_exports_a_tensor_under_its_own_gpu(monkeypatch):
    """PyTorch refuses to export from any other."""
    events = []

    @contextlib.contextmanager
    def make_current(device):
        events.append(device)
        yield
        events.append("restored")

    monkeypatch.setattr(torch.cuda, "device", make_current)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream: events.append(stream))
    _dlpack.export(torch.empty(1, device="meta"), 1)
    assert events == [torch.device("meta"), 1, "restored"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_takes_tensors_off_pytorchs_current_gpu(case, server):
    for drafter in [load(case, gpu=1), dspark.connect(server.address)]:
        check_replay(drafter, case, lambda taps: torch.tensor(taps, device="cuda:1"))
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_waits_for_the_callers_stream(case, server, device):
    def late(taps):
        values = torch.tensor(taps, device=device)
        result = torch.full_like(values, torch.nan)
        torch.cuda._sleep(10_000_000)
        return result.copy_(values)

    for drafter in [load(case, device=device), dspark.connect(server.address)]:
        with torch.cuda.stream(torch.cuda.Stream()):
            check_replay(drafter, case, late)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_leaves_the_callers_gpu_current(case, device):
    """A second context stands in for a second GPU."""
    driver, own, current = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuCtxCreate_v2(ctypes.byref(own), 0, 0) == 0
    check_replay(load(case, device=device), case)
    driver.cuCtxPopCurrent_v2(ctypes.byref(current))
    driver.cuCtxDestroy_v2(own)
    assert current.value == own.value


def test_reads_a_view_without_having_it_copied(case, device):
    def view(taps):
        with_last_state = torch.tensor(taps, device=device).repeat(1, 2, 1)[:, :4].contiguous()
        return with_last_state[:, :3]

    drafter = load(case, device=device)
    check_replay(drafter, case, view)
    if device == "cuda":
        taps = view(np.ones((500, 3, 256), np.float32))
        torch.cuda.reset_peak_memory_stats()
        drafter.open().extend(taps)
        assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()


def test_takes_tensors_that_require_a_gradient(case, device):
    check_replay(load(case, device=device), case, lambda taps: torch.tensor(taps, device=device, requires_grad=True))
