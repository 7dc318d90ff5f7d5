import ast
import gc
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import replay_case
from replay_case import EXPECTED, check_replay, load, read_tensor

import dspark


@pytest.fixture(scope="module")
def drafter(case):
    return load(case, device="cpu")


@pytest.fixture(scope="module")
def prompt(case):
    path = case / "captures/a.safetensors"
    return read_tensor(path, "hidden_states")[:50], int(read_tensor(path, "token_ids")[50])


def draft_of(drafter, taps, anchor, embeddings=None, **options):
    with drafter.open(**options) as request:
        request.extend(taps)
        return drafter.propose([request], [anchor], embeddings=embeddings)[0]


def test_reproduces_the_conformance_case(drafter, case):
    check_replay(drafter, case)
    assert (drafter.tap_width, drafter.vocabulary, drafter.tap_layers) == (256, 1024, [1, 3, 6])
    assert (drafter.tap_kind, drafter.device) == ("prefix", "cpu")


def run_ranks(ranks, *arguments, **variables):
    """0: with no launcher."""
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [*([*mpirun, "-np", str(ranks)] if ranks else []), sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)


EACH_ITS_OWN_PROMPT = """
import os, sys, pathlib, dspark
from replay_case import load, read_tensor
case, rank = pathlib.Path(sys.argv[1]), int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
path = case / "captures" / f"{'ab'[rank]}.safetensors"
try:
    drafter = load(case, device="cpu", **eval(sys.argv[2]))
    request = drafter.open()
    request.extend(read_tensor(path, "hidden_states")[:50])
    result = drafter.propose([request], [read_tensor(path, "token_ids")[50]])[0].tokens
except (dspark.InputError, dspark.RunError) as error:
    result = error
sys.stdout.write(f"{path.stem} {result}\\n")
"""


def test_is_one_process_under_a_launcher_unless_asked(case):
    done = run_ranks(2, "-c", EACH_ITS_OWN_PROMPT, case, "{}")
    first = [line for line in EXPECTED if line["position"] == 50 and line["request"] in "ab"]
    assert sorted(done.stdout.splitlines()) == [f"{line['request']} {line['drafts']}" for line in first], done.stderr


@pytest.mark.parametrize(
    ("settings", "cause"), [("", "made different calls"), ("max_batch=2 + rank", "only gpu may differ")]
)
def test_shards_notice_that_their_calls_differ(case, settings, cause):
    done = run_ranks(2, "-c", EACH_ITS_OWN_PROMPT, case, f"dict(tensor_parallel=True, {settings})")
    assert done.stdout.count(cause) == 2, done.stderr


def test_shards_refuse_tasks_that_cannot_find_each_other(case):
    done = run_ranks(0, "-c", EACH_ITS_OWN_PROMPT, case, "dict(tensor_parallel=True)", SLURM_STEP_NUM_TASKS="8")
    assert "started 8 processes" in done.stdout, done.stderr


@pytest.mark.parametrize("ranks", [0, 2])
def test_starts_mpi_only_under_mpirun(case, ranks):
    # Open MPI cannot start with a messaging layer that does not exist.
    done = run_ranks(ranks, replay_case.__file__, case, OMPI_MCA_pml="ob1" if ranks else "none")
    assert (done.returncode, done.stdout.count("matches")) == (0, max(ranks, 1)), done.stderr
    assert "leaked" not in done.stderr
    assert "ready in" not in done.stdout


def test_a_remote_drafter_reproduces_it_and_fails_once_its_server_has_gone(server, case):
    with pytest.raises(dspark.InputError, match=r"\[1, 3, 6\].*\[2, 4, 7\]"):
        dspark.connect(server.address, tap_layers=[2, 4, 7])
    remote = dspark.connect(server.address, hidden=256, vocabulary=1024, tap_kind="prefix")
    check_replay(remote, case)
    server.terminate()
    assert server.wait() == 0
    with pytest.raises(dspark.RunError, match="nothing listens"):
        remote.open()


def test_the_manuals_example_drafts(manual_example, case, prompt, tmp_path, monkeypatch):
    (tmp_path / "Kimi-K3-DSpark").symlink_to(case / "drafter")
    (tmp_path / "Kimi-K3").symlink_to(case / "target")
    monkeypatch.chdir(tmp_path)
    names = dict(zip(["taps", "anchor"], prompt, strict=True))
    exec(manual_example("embedding.md", "dspark.Drafter"), names)
    assert names["draft"].probabilities.shape == (7, 1024)


def test_the_manuals_client_reaches_a_server_and_says_what_k3_has(manual_example, server, tmp_path, monkeypatch):
    shutil.copy(Path(os.environ["XDG_CONFIG_HOME"], "dspark/secret"), tmp_path)
    monkeypatch.chdir(tmp_path)
    example, addresses = re.subn(
        r'connect\("[^"]*"', "connect(address", manual_example("reference/serving.md", "connect")
    )
    assert addresses == 1
    with pytest.raises(dspark.InputError, match=r"256.*7168"):
        exec(example, {"dspark": dspark, "address": server.address})


def test_takes_any_float_array(drafter, prompt):
    taps, anchor = prompt
    with_last_state = np.concatenate([taps, taps[:, :1]], axis=1)
    for array in [taps.astype(np.float64), with_last_state[:, :3], np.asfortranarray(taps), taps[::-1].copy()[::-1]]:
        assert draft_of(drafter, array, anchor).confidence == draft_of(drafter, taps, anchor).confidence
    assert draft_of(drafter, taps.astype(np.float16), anchor).tokens == EXPECTED[0]["drafts"]


def test_a_sampled_draft_carries_its_probabilities(drafter, prompt):
    assert draft_of(drafter, *prompt).probabilities is None
    probabilities = draft_of(drafter, *prompt, temperature=2, seed=1).probabilities
    gc.collect()
    assert probabilities.shape == (7, 1024)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    logits = 2 * np.log(probabilities[0, EXPECTED[0]["top_ids"][0]])
    expected = np.array(EXPECTED[0]["top_logits"][0])
    np.testing.assert_allclose(logits - logits.mean(), expected - expected.mean(), atol=0.3)


def test_a_sampled_drafts_distributions_are_its_probabilities_that_are_not_zero(drafter, prompt):
    draft = draft_of(drafter, *prompt, temperature=1, seed=1)
    assert draft.distributions == [{int(i): row[i] for i in row.nonzero()[0]} for row in draft.probabilities]


def test_shares_a_prefix_and_says_when_the_cache_is_full(case):
    taps = read_tensor(case / "captures/a.safetensors", "hidden_states").repeat(4, axis=0)[:140]
    keys = dspark.page_keys(range(140))
    assert len(keys) == 140 // dspark.PAGE_TOKENS and keys != dspark.page_keys(range(140), salt=1)
    drafter = load(case, device="cpu", cache_tokens=256, batch_invariant=True)
    expected = draft_of(drafter, taps, 5, page_keys=keys)
    with drafter.open(page_keys=keys) as request:
        assert request.length == 128
        request.extend(taps[128:])
        assert drafter.propose([request], [5])[0].confidence == expected.confidence
        with pytest.raises(dspark.CacheFull):
            drafter.open(reserve_tokens=100)
    drafter.reload(case / "drafter")
    assert drafter.open(page_keys=keys).length == 0


def test_steps_on_numpy_arrays_in_its_own_cache_and_in_the_callers(case, prompt):
    taps, anchor = prompt
    drafter = load(case, device="cpu")
    tokens, status = np.zeros((1, 7), np.int64), np.full(1, -1, np.int32)
    arrays = {"row_starts": np.array([0, 50]), "positions": np.array([0]), "anchors": np.array([anchor])}
    with drafter.open(reserve_tokens=50) as request:
        drafter.step(list(taps.swapaxes(0, 1)), **arrays, requests=[request], tokens=tokens, status=status)
        request.confirm(50)
        assert tokens[0].tolist() == drafter.propose([request], [anchor])[0].tokens == EXPECTED[0]["drafts"]
    assert status[0] == dspark.StepStatus.DRAFTED

    layers = drafter.cache_layers()
    drafter.bind_cache([np.full((3, layer.heads, 64, layer.row_bytes), 255, np.uint8) for layer in layers])
    gc.collect()
    arrays["block_tables"] = np.array([[2]], np.int32)
    drafter.step(taps, **arrays, tokens=(tokens := np.zeros((1, 7), np.int32)))
    assert tokens[0].tolist() == EXPECTED[0]["drafts"]
    for wrong, message in [
        ({"tokens": np.zeros((1, 6), np.int64)}, r"tokens must be .*\[1 or more, 7\]"),
        ({"tokens": np.zeros((1, 14), np.int64)[:, ::2]}, "contiguous"),
        ({"row_starts": np.array([0])}, "row_starts"),
        ({"positions": np.zeros(1)}, "int32 or int64"),
        ({"block_tables": np.array([[2]])}, "int32"),
    ]:
        with pytest.raises(dspark.InputError, match=message):
            drafter.step(taps, **{**arrays, "tokens": tokens, **wrong})


def test_takes_embeddings_in_place_of_token_ids(drafter, case, prompt):
    table = read_tensor(case / "drafter/model.safetensors", "embed_tokens.weight")
    block = table[None, [prompt[1]] + [drafter.mask_token] * (drafter.block_rows - 1)]
    assert draft_of(drafter, *prompt, embeddings=block).confidence == draft_of(drafter, *prompt).confidence
    assert draft_of(drafter, *prompt, embeddings=-block).confidence != draft_of(drafter, *prompt).confidence


def test_bad_arguments_are_exceptions_that_change_nothing(drafter, case, prompt):
    taps, anchor = prompt
    request = drafter.open()
    request.extend(taps)
    closed = drafter.open()
    closed.close()
    for call, error, message in [
        (lambda: request.extend(taps[:, :2]), dspark.InputError, r"\[rows, 3, 256\]"),
        (lambda: request.extend(taps[0]), dspark.InputError, "2 axes"),
        (lambda: request.extend(taps.astype(np.int32)), dspark.InputError, "bfloat16"),
        (lambda: request.extend(taps.tolist()), TypeError, "DLPack"),
        (lambda: drafter.propose([request], [1024]), ValueError, "vocabulary"),
        (lambda: drafter.propose([closed], [0]), dspark.InputError, "closed"),
        (lambda: drafter.propose([None], [0]), TypeError, None),
        (lambda: load(case, max_bach=3), dspark.InputError, "did you mean max_batch"),
        (lambda: load(case, cache_tokens=64).open().reserve(99), dspark.InputError, "whole cache"),
        (lambda: load(case, tokens=99), dspark.InputError, "0 to 64"),
        (lambda: dspark.Drafter(case / "nowhere"), dspark.InputError, "nowhere"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert drafter.propose([request], [anchor])[0].tokens == EXPECTED[0]["drafts"]


def test_a_request_keeps_its_drafter_and_frees_its_pages(case, prompt):
    drafter = load(case, device="cpu", cache_tokens=64)
    request = drafter.open()
    assert not drafter.can_reserve(1)
    del request
    request = drafter.open()
    del drafter
    gc.collect()
    request.extend(prompt[0])


def test_threads_take_turns(drafter, prompt):
    with ThreadPoolExecutor(4) as pool:
        drafts = list(pool.map(lambda _: draft_of(drafter, *prompt).tokens, range(16)))
    assert drafts == [EXPECTED[0]["drafts"]] * 16


def test_a_call_lets_other_threads_run(server):
    remote = dspark.connect(server.address)
    server.send_signal(signal.SIGSTOP)
    # Only if `open` lets go of the GIL can this thread wake the server before the call's deadline.
    waker = threading.Thread(target=lambda: (time.sleep(0.5), server.send_signal(signal.SIGCONT)))
    waker.start()
    remote.open().close()
    waker.join()


def test_importing_it_leaves_the_hang_up_signal_alone():
    # Under nohup, the child would start out ignoring it.
    program = "from signal import *; signal(SIGHUP, SIG_DFL); import dspark; raise_signal(SIGHUP)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGHUP


def test_the_stubs_name_what_the_module_has():
    stubs = ast.parse(Path(dspark.__file__).with_name("_native.pyi").read_text())
    classes = {node.name: node.body for node in stubs.body if isinstance(node, ast.ClassDef)}
    for name in ["Draft", "Drafter", "Request"]:
        declared = {node.name for node in classes[name] if isinstance(node, ast.FunctionDef)}
        assert {n for n in declared if n[0] != "_"} == {n for n in vars(getattr(dspark, name)) if n[0] != "_"}
