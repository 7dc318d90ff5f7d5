import contextlib
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from replay_case import EXPECTED, check_replay, load, read_tensor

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


@pytest.mark.parametrize("name", ["mla-small", "gqa-specforge"])
def test_two_processes_shard_a_drafter_over_gloo(write_case, name, device, tmp_path):
    case = write_case(name=name)
    for transport in ["auto"] if device == "cpu" else ["peer", "nccl"]:
        command = [sys.executable, Path(__file__).with_name("gloo_rank.py")]
        ranks = [
            subprocess.Popen(
                [*command, str(rank), tmp_path / transport, case, name, device, transport],
                # NCCL lets ranks share a GPU only if it takes them for two hosts.
                env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_HOSTID": str(rank)},
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(2)
        ]
        assert ["matches" in rank.communicate()[0] for rank in ranks] == [True, True]


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_manuals_step_never_waits_and_can_be_captured(case, device, manual_example):
    path = case / "captures/a.safetensors"
    taps = torch.tensor(read_tensor(path, "hidden_states")[:50], device=device, dtype=torch.bfloat16)
    values = {"row_starts": [0, 50], "rejected": [0], "positions": [0], "block_table": [[1, 0]], "drafts": [[0] * 7]}
    values["anchors"] = [read_tensor(path, "token_ids")[50]]
    names = {name: torch.tensor(value, dtype=torch.int32, device=device) for name, value in values.items()}
    names.update(drafter=load(case, device=device), taps=list(taps.unbind(1)), blocks=2, torch=torch)
    exec(manual_example("embedding.md", "bind_cache"), names)
    assert names["drafts"][0].tolist() == EXPECTED[0]["drafts"]

    def step():
        arrays = {name: names[name] for name in ["row_starts", "positions", "anchors"]}
        names["drafter"].step(taps, **arrays, block_tables=names["block_table"], tokens=names["drafts"].zero_())

    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(2_000_000_000)
        for _ in range(10):
            step()
        assert not side.query()
        assert names["drafts"][0].tolist() == EXPECTED[0]["drafts"]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    names["drafts"].fill_(-1)
    graph.replay()
    assert names["drafts"][0].tolist() == EXPECTED[0]["drafts"]
