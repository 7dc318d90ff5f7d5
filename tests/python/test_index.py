"""dspark-index, on captures and datasets that safetensors and datasets write, and `replay` with what it writes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
from safetensors.numpy import save_file

# As a script, which needs no native module.
SCRIPT = Path(__file__).parents[2] / "python/dspark/index.py"


def index(folder, *flags):
    command = [sys.executable, SCRIPT, folder / "captures", "--output", folder / "index.jsonl", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_capture(folder, name, tokens, **masks):
    """For mla-small's three taps, with the last state after them."""
    (folder / "captures").mkdir(exist_ok=True)
    states = np.random.default_rng(0).normal(size=(len(tokens), 4, 256)).astype(np.float16)
    path = folder / "captures" / f"{name}.safetensors"
    save_file({"hidden_states": states, "token_ids": np.array(tokens), **masks}, path)
    path.with_name(f"{path.name}.lock").touch()


def write_prompts(folder, *prompts):
    path = folder / "prompts.jsonl"
    path.write_text("".join(json.dumps(prompt) + "\r\n\r\n" for prompt in prompts), encoding="utf-8-sig")
    return path


def write_dataset(folder, masks):
    """Row i counts up from i. speculators saves its dataset with the torch format, which must not be needed here."""
    tokens = [list(range(i, i + len(mask))) for i, mask in enumerate(masks)]
    rows = {"input_ids": tokens, "loss_mask": [[bool(value) for value in mask] for mask in masks]}
    datasets.Dataset.from_dict({**rows, "seq_len": list(map(len, masks))}).save_to_disk(folder / "data", num_shards=2)
    state = folder / "data/state.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "_format_type": "torch"}))
    (folder / "data/token_freq.pt").touch()
    return tokens


def scored_by_replay(folder, program, case):
    """Each round's request and position."""
    settings = [f"--set=replay.{key}" for key in ("captures=captures", "index=index.jsonl", "prompt_tokens=")]
    replay = [program, "replay", case / "experiment.yaml", "--set=runtime.device=cpu", "--output=out", "--overwrite"]
    subprocess.run([*replay, *settings], cwd=folder, check=True)
    return {(line["request"], line["position"]) for line in lines_of(folder / "out/rounds.jsonl")}


def test_a_dataset_gives_the_masks_within_which_replay_scores(tmp_path, program, case):
    two_turns = [0] * 3 + [1] * 8 + [0] * 4 + [1] * 8 + [0] * 2
    masks = [[0] * 5 + [1] * 8] * 11 + [two_turns]
    tokens = write_dataset(tmp_path, masks)
    for row in (2, 11):
        write_capture(tmp_path, f"hs_{row}", tokens[row])
    done = index(tmp_path, "--dataset", tmp_path / "data")
    assert done.returncode == 0, done.stderr
    assert scored_by_replay(tmp_path, program, case) == {("hs_2", 5), ("hs_11", 3), ("hs_11", 15)}


@pytest.mark.parametrize(
    ("name", "cause"), [("hs_1", "not those of row 1"), ("hs_2", "one of the 2 rows"), ("a", "is not hs_N")]
)
def test_a_capture_of_another_dataset_is_refused(tmp_path, name, cause):
    tokens = write_dataset(tmp_path, [[0, 1, 1]] * 2)
    write_capture(tmp_path, name, tokens[0])
    done = index(tmp_path, "--dataset", tmp_path / "data")
    assert done.returncode == 2
    assert f"{name}.safetensors" in done.stderr
    assert cause in done.stderr


def test_a_dataset_without_masks_or_with_a_file_missing_is_refused(tmp_path):
    write_capture(tmp_path, "hs_0", [0, 1])
    datasets.Dataset.from_dict({"input_ids": [[0, 1]]}).save_to_disk(tmp_path / "data")
    assert "is not a whole dataset" in index(tmp_path, "--dataset", tmp_path / "data").stderr
    write_dataset(tmp_path, [[0, 1]] * 2)
    (tmp_path / "data/data-00001-of-00002.arrow").unlink()
    assert "data-00001-of-00002.arrow" in index(tmp_path, "--dataset", tmp_path / "data").stderr


def test_a_capture_belongs_to_the_longest_prompt_that_it_starts_with(tmp_path):
    first_turn, second_turn = [1, 2], [1, 2, 3, 4, 5]
    prompts = write_prompts(tmp_path, {"id": 0, "token_ids": first_turn, "group": "né"}, {"token_ids": second_turn})
    write_capture(tmp_path, "cmpl-b.0", [*first_turn, 3, 4])
    write_capture(tmp_path, "cmpl-a.0", [*second_turn, 6])
    save_file({"lm_head.weight": np.zeros(1)}, tmp_path / "captures/weights.safetensors")
    (tmp_path / "captures/._cmpl-a.0.safetensors").write_text("x")
    assert index(tmp_path, "--prompts", prompts).returncode == 0
    assert lines_of(tmp_path / "index.jsonl") == [
        {"id": "cmpl-a.0", "prompt_tokens": 5},
        {"id": "cmpl-b.0", "prompt_tokens": 2, "group": "né"},
    ]


def test_a_second_runs_captures_are_refused_but_listed_samples_are_not(tmp_path):
    write_capture(tmp_path, "0-first", [1, 2, 3])
    write_capture(tmp_path, "0-second", [1, 2, 4])
    prompt = {"token_ids": [1, 2]}
    done = index(tmp_path, "--prompts", write_prompts(tmp_path, prompt), "--skip-bad")
    assert done.returncode == 2
    assert "2 captures, such as 0-first.safetensors and 0-second.safetensors" in done.stderr
    assert not (tmp_path / "index.jsonl").exists()
    assert index(tmp_path, "--prompts", write_prompts(tmp_path, prompt, prompt)).returncode == 0


def test_a_prompt_without_a_capture_is_refused_or_counted(tmp_path):
    write_capture(tmp_path, "a", [1, 2, 3])
    prompts = write_prompts(tmp_path, {"token_ids": [1, 2]}, {"token_ids": [9, 2]})
    for flags, status in [([], 2), (["--skip-bad"], 0)]:
        done = index(tmp_path, "--prompts", prompts, *flags)
        assert done.returncode == status
        assert "1 of 2 captures are missing, such as that of prompt 2" in done.stderr


def test_padding_is_no_part_of_a_prompt_or_a_row(tmp_path, program, case):
    tokens, _ = write_dataset(tmp_path, [[0] * 3 + [1] * 8] * 2)
    write_capture(tmp_path, "hs_0", [9] * 5 + tokens + [9], attention_mask=np.array([0] * 5 + [1] * 11 + [0], bool))
    for source in [("--prompts", write_prompts(tmp_path, {"token_ids": tokens[:3]})), ("--dataset", tmp_path / "data")]:
        assert index(tmp_path, *source, "--overwrite").returncode == 0
        assert scored_by_replay(tmp_path, program, case) == {("hs_0", 3)}


@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"token_ids": [1], "token_ids": [1, 2]}', "the key 'token_ids' is repeated"), ("[" * 100_000, "it is nested")],
    ids=["repeated", "deep"],
)
def test_a_repeated_key_or_deep_nesting_is_refused_with_its_line(tmp_path, line, cause):
    write_capture(tmp_path, "a", [1, 2, 3])
    (tmp_path / "prompts.jsonl").write_text(f"\n{line}")
    done = index(tmp_path, "--prompts", tmp_path / "prompts.jsonl")
    assert done.returncode == 2
    assert f"prompts.jsonl:2: {cause}" in done.stderr


def test_bf16_captures_are_read(tmp_path, case):
    shutil.copytree(case / "captures", tmp_path / "captures")
    files = json.loads((case / "recipe.json").read_text())["files"]
    captures = [file["tensors"] for name, file in files.items() if name.startswith("captures/")]
    assert {capture["hidden_states"]["dtype"] for capture in captures} >= {"BF16"}
    prompts = write_prompts(tmp_path, *({"token_ids": capture["token_ids"]["values"][:50]} for capture in captures))
    assert index(tmp_path, "--prompts", prompts).returncode == 0
    assert [line["prompt_tokens"] for line in lines_of(tmp_path / "index.jsonl")] == [50] * len(captures)


def test_a_bad_capture_is_named_and_costs_no_earlier_index(tmp_path):
    prompts = write_prompts(tmp_path, {"token_ids": [1]})
    write_capture(tmp_path, "good", [1, 2])
    write_capture(tmp_path, "other", [2, 2])
    (tmp_path / "captures/cut.safetensors").write_bytes((tmp_path / "captures/good.safetensors").read_bytes()[:-1])
    (tmp_path / "index.jsonl").write_text("earlier")
    assert "pass --overwrite" in index(tmp_path, "--prompts", prompts).stderr
    assert "holds the prompts" in index(tmp_path, "--prompts", tmp_path / "index.jsonl", "--overwrite").stderr
    assert "cut.safetensors" in index(tmp_path, "--prompts", prompts, "--overwrite").stderr
    assert (tmp_path / "index.jsonl").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))

    done = index(tmp_path, "--prompts", prompts, "--overwrite", "--skip-bad")
    assert "other.safetensors: it starts with none of the prompts" in done.stderr
    assert "1 captures indexed, 2 skipped" in done.stderr
    assert lines_of(tmp_path / "index.jsonl") == [{"id": "good", "prompt_tokens": 1}]


@pytest.mark.parametrize(
    ("prompts", "cause"),
    [
        ([{"token_ids": [1, 2]}], "include_output_tokens"),
        ([{"token_ids": [1]}, {"text": "a"}], "prompts.jsonl:3: expected"),
        ([{"token_ids": [1.5]}], "prompts.jsonl:1: expected"),
        ([{"token_ids": [1], "Group": "a"}], "did you mean group?"),
        ([[1, 2]], "prompts.jsonl:1: expected"),
        ([{"token_ids": [1], "group": "a"}, {"token_ids": [1], "group": "b"}], "'a' and 'b'"),
    ],
)
def test_prompts_that_give_no_index_are_refused(tmp_path, prompts, cause):
    write_capture(tmp_path, "a", [1, 2])
    done = index(tmp_path, "--prompts", write_prompts(tmp_path, *prompts))
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (tmp_path / "index.jsonl").exists()


def test_prompts_may_be_joined_files_with_quoted_numbers(tmp_path):
    write_capture(tmp_path, "a", [1, 2, 3])
    write_capture(tmp_path, "b", [7, 2, 3])
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_bytes(b"".join(f'{{"token_ids": ["{first}", 2.0]}}\r\n'.encode("utf-8-sig") for first in (7, 1)))
    assert index(tmp_path, "--prompts", prompts).returncode == 0
    assert lines_of(tmp_path / "index.jsonl") == [{"id": name, "prompt_tokens": 2} for name in "ab"]


def test_the_package_installs_the_command():
    command = Path(sys.executable).with_name("dspark-index")
    assert "Example: dspark-index" in subprocess.check_output([command, "--help"], text=True)
