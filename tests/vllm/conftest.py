"""These tests need vLLM and a network namespace, which .ci/vllm gives them."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from engines import DRAFTER, PROGRAM, offline
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from dspark._native import read_tap_config
from dspark.hf.capture import capture

PROMPT_TOKENS, NEW_TOKENS = 100, 40


@pytest.fixture(scope="session", autouse=True)
def private_key_folder(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def gpu():
    if not torch.cuda.is_available():
        (pytest.fail if os.environ.get("DSPARK_REQUIRE_GPU") == "1" else pytest.skip)("needs a GPU")


@pytest.fixture(scope="session")
def target():
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")).parent


@pytest.fixture(scope="session")
def even_target(target, tmp_path_factory):
    """vLLM cannot divide 3 KV heads between two ranks. A fourth of zeros leaves the model's function as it is."""
    folder = tmp_path_factory.mktemp("even")
    shutil.copytree(target, folder, dirs_exist_ok=True)
    heads = {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64}
    (folder / "config.json").write_text(json.dumps(json.loads((target / "config.json").read_text()) | heads))
    pads = {"q_proj": (0, 0, 0, 192), "k_proj": (0, 0, 0, 64), "v_proj": (0, 0, 0, 64), "o_proj": (0, 192)}
    weights = load_file(target / "model.safetensors")
    padded = {name: torch.nn.functional.pad(w, pads.get(name.split(".")[-2], (0, 0))) for name, w in weights.items()}
    save_file(padded, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def prompts():
    """Each has a whole block for a prefix hit, and needs a third block before it ends."""
    paths = sorted((Path(__file__).parents[1] / "real_pair/captures").glob("*.safetensors"))
    texts = [load_file(path)["token_ids"].tolist() for path in paths]
    return [text[:PROMPT_TOKENS] for text in texts if len(text) > PROMPT_TOKENS][:4]


def replayed_acceptance(captures, weights):
    settings = ["runtime.device=cpu", f"replay.captures={captures}", f"drafter.weights={weights}"]
    command = [PROGRAM, "replay", DRAFTER / "experiment.yaml", "--output", output := captures / weights]
    subprocess.run([*command, *(f"--set={setting}" for setting in settings)], check=True)
    rounds = map(json.loads, (output / "rounds.jsonl").read_text().splitlines())
    accepted = [line["accepted"] for line in rounds if line["position"] < PROMPT_TOKENS + NEW_TOKENS - 1]
    return 1 + sum(accepted) / len(accepted)


@pytest.fixture(scope="session")
def expected(target, prompts, tmp_path_factory):
    """Plain vLLM's greedy texts, and in each format the acceptance length that `replay` finds on transformers' taps."""
    greedy = {"prompts": prompts, "max_tokens": NEW_TOKENS, "temperature": 0}
    with offline(target) as generate:
        texts = generate(**greedy)["texts"]

    folder = tmp_path_factory.mktemp("replay")
    model = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    for index, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        # The last round's drafts reach past the text.
        capture(model, prompt, NEW_TOKENS + 8, read_tap_config(DRAFTER)[1], path := folder / f"{index}.safetensors")
        assert load_file(path)["token_ids"][PROMPT_TOKENS:][:NEW_TOKENS].tolist() == text
    acceptance = {weights: replayed_acceptance(folder, weights) for weights in ("bf16", "fp8", "mxfp4")}
    return SimpleNamespace(greedy=greedy, texts=texts, acceptance=acceptance)
