"""`dspark generate` on tiny random Llama and Qwen targets, against transformers, which also saves them."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

MPIRUN = Path(__file__).parents[2] / "launch/mpirun.sh"
ON_LOOPBACK = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]

# Three ranks have two query heads each, so the second one cuts both KV groups.
SIZES = {
    "vocab_size": 500,
    "hidden_size": 192,
    "intermediate_size": 400,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", **SCALED}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
TARGETS = {
    "llama-tied": ("llama", {"head_dim": 64, "tie_word_embeddings": True, "rope_parameters": LLAMA3}),
    "llama-biased": ("llama", {"attention_bias": True, "num_key_value_heads": 6}),
    "qwen2": ("qwen2", {}),
    "qwen3-biased-yarn": ("qwen3", {"attention_bias": True, "rope_parameters": YARN}),
    "qwen3-tied": ("qwen3", {"head_dim": 64, "tie_word_embeddings": True}),
}

TAPS = [0, SIZES["num_hidden_layers"] - 1]
# With noise for weights. Its drafts are rejected, and must leave nothing behind in the target's cache.
DRAFTER = {
    **SIZES,
    "architectures": ["DFlashDraftModel"],
    "model_type": "qwen3",
    "num_hidden_layers": 1,
    "rope_theta": 10000,
    "block_size": 4,
    "dflash_config": {"target_layer_ids": TAPS, "mask_token_id": 0},
}

PROMPT_LENGTHS = [1, 150, 23, 64]
PREFILL_ROWS, MAX_BATCH = 48, 3  # Two prompts take several passes, and the last joins late.
NEW_TOKENS, TOP_LOGITS = 6, 16


class Errors(NamedTuple):
    """The RMS error of the worst position, as a share of that position's RMS."""

    logits: float
    taps: float


class Request(NamedTuple):
    prompt: list
    answer: list
    top_ids: torch.Tensor
    top_logits: torch.Tensor
    taps: torch.Tensor


@pytest.fixture(scope="module", params=TARGETS)
def folder(request, tmp_path_factory):
    """Holds a target, a drafter's config, prompts and an experiment."""
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    family, settings = TARGETS[request.param]
    config = transformers.AutoConfig.for_model(family, **(SIZES | settings))
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, parameter in model.named_parameters():  # transformers starts biases at 0 and norms at 1, which hides them
        if parameter.ndim == 2:
            parameter.normal_(0, parameter.shape[1] ** -0.5)
        else:
            parameter.normal_(0 if name.endswith("bias") else 1, 0.3)
    model.bfloat16().save_pretrained(folder / "target")

    (folder / "drafter").mkdir()
    (folder / "drafter/config.json").write_text(json.dumps(DRAFTER))
    prompts = [{"id": f"p{n}", "token_ids": torch.randint(config.vocab_size, [n]).tolist()} for n in PROMPT_LENGTHS]
    (folder / "prompts.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))
    experiment = {
        "drafter": {"path": "drafter", "random_weights": True},
        "target": {"path": "target"},
        "runtime": {"prefill_rows": PREFILL_ROWS, "max_batch": MAX_BATCH},
        "generate": {
            "prompts": "prompts.jsonl",
            "max_new_tokens": NEW_TOKENS,
            "stop_tokens": [],
            "top_logits": TOP_LOGITS,
            "captures": True,
        },
    }
    (folder / "experiment.yaml").write_text(json.dumps(experiment))
    return folder


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture
def generate(program, folder, device, tmp_path_factory):
    def run(ranks, *settings):
        output = tmp_path_factory.mktemp("output")
        command = [MPIRUN, "-np", str(ranks), *ON_LOOPBACK, "--", "generate", folder / "experiment.yaml"]
        command += ["--output", output, *(f"--set={setting}" for setting in [f"runtime.device={device}", *settings])]
        subprocess.run(command, env=os.environ | {"DSPARK": str(program)}, check=True)

        outputs = {line["request"]: line for line in read_lines(output / "outputs.jsonl")}
        requests = []
        for prompt in read_lines(folder / "prompts.jsonl"):
            line = outputs[prompt["id"]]
            top_ids, top_logits = torch.tensor(line["top_ids"]), torch.tensor(line["top_logits"])
            taps = safetensors.load_file(output / "captures" / f"{prompt['id']}.safetensors")["hidden_states"]
            assert line["token_ids"] == top_ids[:, 0].tolist()
            assert top_ids.shape == (NEW_TOKENS, TOP_LOGITS)
            assert len(taps) >= len(prompt["token_ids"]) + NEW_TOKENS - 1
            requests.append(Request(prompt["token_ids"], line["token_ids"], top_ids, top_logits, taps))
        return requests

    return run


def reread(folder, requests, dtype):
    """For each request, the logits and taps that transformers finds for the same tokens."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "target", dtype=dtype).requires_grad_(False)
    taps = []
    for layer in TAPS:  # The last of transformers' hidden_states is no tap: it comes after the final norm.
        model.model.layers[layer].register_forward_hook(lambda layer, args, output: taps.append(output[0]))
    for request in requests:
        taps.clear()
        logits = model(torch.tensor([request.prompt + request.answer])).logits[0, len(request.prompt) - 1 : -1]
        yield logits, torch.stack(taps, 1)[: len(request.taps)]


def relative_error(got, exact):
    return ((got - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()


def errors(folder, requests):
    """Against transformers in float64."""
    logit_errors, tap_errors = [], []
    for request, (logits, taps) in zip(requests, reread(folder, requests, torch.float64), strict=True):
        # The logits must be those of their ids, and the highest.
        for exact in (logits.gather(1, request.top_ids), logits.topk(TOP_LOGITS).values):
            logit_errors.append(relative_error(request.top_logits, exact))
        tap_errors.append(relative_error(request.taps, taps))
    return Errors(torch.tensor(logit_errors).max().item(), torch.tensor(tap_errors).max().item())


def errors_of_transformers_in_bf16(folder, requests):
    theirs = []
    for request, (logits, taps) in zip(requests, reread(folder, requests, torch.bfloat16), strict=True):
        top_logits, top_ids = logits.topk(TOP_LOGITS)
        theirs.append(request._replace(top_ids=top_ids, top_logits=top_logits, taps=taps))
    return errors(folder, theirs)


@pytest.mark.parametrize(("ranks", "drafts"), [(1, 0), (1, 3), (3, 3)])
def test_logits_and_taps_are_as_near_to_float64_as_transformers_in_bf16(folder, generate, ranks, drafts):
    requests = generate(ranks, f"drafter.tokens={drafts}")
    ours, theirs = errors(folder, requests), errors_of_transformers_in_bf16(folder, requests)
    assert ours.logits < 2 * theirs.logits
    assert ours.taps < 2 * theirs.taps


@pytest.mark.parametrize("ranks", [1, 3])
def test_fp8_attention_stays_near(folder, generate, ranks):
    requests = generate(ranks, "target.weights=fp8")
    ours, theirs = errors(folder, requests), errors_of_transformers_in_bf16(folder, requests)
    assert ours.taps > 2 * theirs.taps, "nothing was quantised"
    # E4M3 has 4 bits fewer than bf16.
    assert ours.logits < 16 * theirs.logits
    assert ours.taps < 16 * theirs.taps
