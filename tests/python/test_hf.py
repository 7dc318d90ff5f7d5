import contextlib
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors import safe_open

import dspark

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hf = pytest.importorskip("dspark.hf")
capture = pytest.importorskip("dspark.hf.capture")

MODEL = "distilbert/distilgpt2"
PROMPT = "The lighthouse keeper wrote in his diary that"
NEW_TOKENS = 40


def fit_distilgpt2(files):
    """mla-small's drafter, with distilgpt2's taps and vocabulary, and an LM head of its own."""
    config = files["drafter/config.json"]["json"]
    config.update(target_hidden_size=768, target_layer_ids=[0, 2, 4], vocab_size=50257, draft_vocab_size=50257)
    tensors = files["drafter/model.safetensors"]["tensors"]
    tensors["context_proj.weight"]["shape"][1] = 3 * 768
    tensors["lm_head.weight"] = {"dtype": "BF16", "shape": [0, 256], "std": 0.2}
    for name in ["embed_tokens", "lm_head", "markov_head.markov_w1", "markov_head.markov_w2"]:
        tensors[f"{name}.weight"]["shape"][0] = 50257


@pytest.fixture(scope="module")
def fitting_case(write_case):
    return write_case(fit_distilgpt2)


@pytest.fixture(scope="module")
def model():
    """In float64, one pass and many give taps that round to the same bf16."""
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64)


@pytest.fixture(scope="module")
def inputs():
    return transformers.AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt")


class Recorder:
    """Notes a drafter's rounds."""

    def __init__(self, drafter):
        self.drafter, self.drafts = drafter, []

    def __getattr__(self, name):
        return getattr(self.drafter, name)

    def propose(self, requests, anchors):
        drafts = self.drafter.propose(requests, anchors)
        self.drafts.append(drafts[0].tokens)
        return drafts


class Scripted:
    """A drafter whose drafts are a function of the context's length."""

    tap_layers, tap_kind = (0,), "prefix"

    def __init__(self, model, draft_at):
        self.tap_width, self.vocabulary = model.config.hidden_size, model.config.vocab_size
        self.device = model.device
        self.draft_at, self.taps, self.rounds = draft_at, [], 0

    def open(self, temperature, seed):
        self.taps = []
        return contextlib.nullcontext(SimpleNamespace(extend=self.taps.extend))

    def propose(self, requests, anchors):
        self.rounds += 1
        return [self.draft_at(len(self.taps))]


def knowing(model, text):
    """Drafts `text`, with a mistake at a place that moves."""
    truth = text[0].tolist() + [0] * 8

    def draft_at(length):
        tokens = [token ^ (k == length % 8) for k, token in enumerate(truth[length + 1 : length + 8])]
        return SimpleNamespace(tokens=tokens, probabilities=None)

    return Scripted(model, draft_at)


def replay(program, case, captures, output):
    settings = [f"replay.captures={captures}", "runtime.batch_invariant=true", "runtime.device=cpu"]
    command = [program, "replay", case / "experiment.yaml", "--output", output, *(f"--set={s}" for s in settings)]
    subprocess.run(command, check=True)
    return [json.loads(line) for line in (output / "rounds.jsonl").read_text().splitlines()]


def test_the_manuals_example_gives_the_models_own_text(manual_example, model, inputs):
    plain = model.generate(**inputs, max_new_tokens=200)
    names = {"model": model, "inputs": inputs, "drafter": knowing(model, plain)}
    exec(manual_example("embedding.md", "custom_generate"), names)
    assert names["output"].tolist() == plain.tolist()


def test_the_text_is_the_models_own_and_the_drafts_are_replays(model, inputs, fitting_case, program, tmp_path):
    drafter = Recorder(dspark.Drafter(fitting_case / "drafter", device="cpu", batch_invariant=True))
    plain = model.generate(**inputs, max_new_tokens=NEW_TOKENS)
    drafted = model.generate(**inputs, max_new_tokens=NEW_TOKENS, custom_generate=hf.generate, drafter=drafter)
    assert drafted.tolist() == plain.tolist()

    path = tmp_path / "a.safetensors"
    capture.capture(model, inputs.input_ids[0].tolist(), NEW_TOKENS, drafter.tap_layers, path)
    rounds = replay(program, fitting_case, path, tmp_path)
    assert len(rounds) >= NEW_TOKENS - 14
    assert [line["drafts"] for line in rounds] == drafter.drafts[: len(rounds)]


@pytest.mark.parametrize("settings", [{}, {"repetition_penalty": 1.5}, {"eos_token_id": 13}])
def test_keeps_the_right_drafts_and_their_taps(model, inputs, settings):
    settings = {**inputs, "max_new_tokens": NEW_TOKENS, **settings}
    plain = model.generate(**settings)
    drafter = knowing(model, plain)
    assert model.generate(**settings, custom_generate=hf.generate, drafter=drafter).tolist() == plain.tolist()
    assert drafter.rounds < (plain.shape[1] - inputs.input_ids.shape[1]) / 2

    outputs = []
    with model.transformer.h[0].register_forward_hook(lambda layer, args, output: outputs.append(output)):
        model(plain)
    torch.testing.assert_close(torch.cat(drafter.taps), outputs[0][0][: len(drafter.taps)])


def test_stops_at_a_string_and_streams_as_transformers_does(model, inputs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    whole = model.generate(**inputs, max_new_tokens=NEW_TOKENS)
    stop = tokenizer.decode(whole[0, -25:-23])

    def run(**more):
        streamer = transformers.TextIteratorStreamer(tokenizer, timeout=1)
        settings = {"max_new_tokens": NEW_TOKENS, "stop_strings": [stop], "tokenizer": tokenizer, "streamer": streamer}
        return model.generate(**inputs, **settings, **more).tolist(), list(streamer)

    plain = run()
    assert len(plain[0][0]) < whole.shape[1]
    assert run(custom_generate=hf.generate, drafter=knowing(model, whole)) == plain


def test_a_refusal_ends_the_streamer(model, inputs):
    streamer = transformers.TextIteratorStreamer(transformers.AutoTokenizer.from_pretrained(MODEL), timeout=1)
    with pytest.raises(dspark.InputError, match="tokenizer"):
        model.generate(**inputs, custom_generate=hf.generate, drafter=None, streamer=streamer, stop_strings=".")
    assert "".join(streamer) == PROMPT


def test_reports_its_acceptance(model, inputs):
    text = model.generate(**inputs, max_new_tokens=20)[0].tolist()
    # Two drafts of three are right.
    drafter = Scripted(model, lambda n: SimpleNamespace(tokens=[*text[n + 1 : n + 3], text[n + 3] ^ 1]))
    acceptance = hf.Acceptance()
    model.generate(**inputs, max_new_tokens=13, custom_generate=hf.generate, drafter=drafter, acceptance=acceptance)
    assert (acceptance.rounds, acceptance.accepted, acceptance.length) == (4, 8, 3)


def test_a_sliding_window_forgets_rejected_drafts(case, device):
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 8, "vocab_size": 1024}
    config = transformers.MistralConfig(**sizes, sliding_window=6, initializer_range=0.1, eos_token_id=None)
    windowed = transformers.MistralForCausalLM(config).to(device)
    settings = {"inputs": torch.arange(3, 13, device=device)[None], "max_new_tokens": 24}
    plain = windowed.generate(**settings)
    real = [dspark.Drafter(case / "drafter", target=case / "target", device=place) for place in {device, "cpu"}]
    for drafter in [knowing(windowed, plain), *real]:
        assert windowed.generate(**settings, custom_generate=hf.generate, drafter=drafter).tolist() == plain.tolist()


@pytest.fixture(scope="module")
def small_model():
    """It fits mla-small's drafter, and never stops."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=1024, n_embd=256, n_layer=8, n_head=1, initializer_range=0.1)
    config.bos_token_id = config.eos_token_id = None
    return transformers.GPT2LMHeadModel(config).double().eval()


def with_32_positions(files):
    files["drafter/config.json"]["json"]["max_position_embeddings"] = 32


@pytest.mark.parametrize("reason", ["max_position_embeddings", "cache"])
def test_goes_on_without_drafts_when_the_drafter_has_no_room(small_model, write_case, case, reason, caplog):
    folder, limits = (case, {"cache_tokens": 64}) if reason == "cache" else (write_case(with_32_positions), {})
    drafter = dspark.Drafter(folder / "drafter", target=folder / "target", device="cpu", **limits)
    settings = {"inputs": torch.arange(3, 23)[None], "max_new_tokens": 60}
    acceptance = hf.Acceptance()
    drafted = small_model.generate(**settings, custom_generate=hf.generate, drafter=drafter, acceptance=acceptance)
    assert drafted.tolist() == small_model.generate(**settings).tolist()
    assert 0 < acceptance.rounds < 45
    (warning,) = (record.message for record in caplog.records if record.name == "dspark")
    assert reason in warning


def test_goes_on_without_drafts_when_the_service_is_lost(small_model, server):
    settings = {"inputs": torch.arange(3, 23)[None], "max_new_tokens": 12}
    drafter = dspark.connect(server.address, timeout_s=2)

    def kill_the_server(ids, scores):
        if ids.shape[1] == 24:
            server.kill()
        return scores

    drafted = small_model.generate(
        **settings, custom_generate=hf.generate, drafter=drafter, logits_processor=[kill_the_server]
    )
    assert drafted.tolist() == small_model.generate(**settings).tolist()


def test_sampled_text_follows_the_models_distribution():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=3, n_embd=8, n_layer=2, n_head=1, initializer_range=0.25)
    config.bos_token_id = config.eos_token_id = None
    tiny = transformers.GPT2LMHeadModel(config).eval()
    prompt = torch.tensor([[1, 2]])
    drafted = np.array([[0.7, 0.2, 0.1]], dtype=np.float32)
    random = np.random.default_rng(0)

    def chi_squared(claimed, samples=800):
        drafter = Scripted(
            tiny, lambda _: SimpleNamespace(tokens=[random.choice(3, p=drafted[0])], probabilities=claimed)
        )
        settings = {"do_sample": True, "max_new_tokens": 3, "custom_generate": hf.generate, "drafter": drafter}
        counts = Counter(tuple(tiny.generate(prompt, **settings)[0, 2:4].tolist()) for _ in range(samples))
        total = 0
        for pair in np.ndindex(3, 3):
            chances = tiny(torch.tensor([[1, 2, pair[0]]])).logits[0, 1:].softmax(-1)
            expected = samples * (chances[0, pair[0]] * chances[1, pair[1]]).item()
            total += (counts[pair] - expected) ** 2 / expected
        return total

    critical = 26.12  # One in a thousand, for 8 degrees of freedom.
    assert chi_squared(drafted) < critical
    assert chi_squared(drafted[:, ::-1].copy(), samples=200) > critical, "a wrong rule would pass"


def test_refuses_what_it_cannot_decode(model, inputs, case):
    drafter = Scripted(model, None)
    for settings, message in [
        ({"drafter": dspark.Drafter(case / "drafter", target=case / "target", device="cpu")}, "256.*768"),
        ({"drafter": drafter, "num_beams": 2}, "one sequence"),
        ({"drafter": drafter, "token_type_ids": inputs.input_ids}, "token_type_ids"),
    ]:
        with pytest.raises(dspark.InputError, match=message):
            model.generate(**inputs, max_new_tokens=5, custom_generate=hf.generate, **settings)

    config = transformers.MambaConfig(vocab_size=8, hidden_size=8, num_hidden_layers=2)
    stateful = transformers.MambaForCausalLM(config)
    with pytest.raises(dspark.InputError, match="recurrent"):
        stateful.generate(
            torch.tensor([[1, 2]]), max_new_tokens=5, custom_generate=hf.generate, drafter=Scripted(stateful, None)
        )


def test_the_capture_command_feeds_replay(fitting_case, program, tmp_path):
    prompts = tmp_path / "prompts.jsonl"
    first = json.dumps({"id": "é 1", "text": PROMPT, "group": "stories"})
    prompts.write_bytes(f'\ufeff{first}\r\n\r\n{{"id": 2, "text": "Hello"}}\r\n'.encode())
    command = [Path(sys.executable).with_name("dspark-capture"), MODEL, prompts, "--max-new-tokens=12"]
    command += ["--drafter", fitting_case / "drafter", "--output", tmp_path / "captures"]
    subprocess.run(command, check=True)
    rounds = replay(program, fitting_case, tmp_path / "captures", tmp_path)
    assert min((line["position"], line["request"]) for line in rounds) == (1, "2")
    assert {line["request"] for line in rounds} == {"é 1", "2"}
    assert "stories" in json.dumps(json.loads((tmp_path / "summary.json").read_text())["acceptance_by_group"])
    assert b'"target_layer_ids":"[0, 2, 4]"' in (tmp_path / "captures/2.safetensors").read_bytes()


@pytest.mark.parametrize("settings", [{"repetition_penalty": 2.0}, {"no_repeat_ngram_size": 1}, {"num_beams": 3}])
def test_a_capture_is_the_argmax_whatever_the_models_generation_config(model, inputs, settings, monkeypatch, tmp_path):
    greedy = model.generate(**inputs, max_new_tokens=NEW_TOKENS, eos_token_id=13)
    monkeypatch.setattr(model, "generation_config", transformers.GenerationConfig(eos_token_id=13, **settings))
    assert model.generate(**inputs, max_new_tokens=NEW_TOKENS).tolist() != greedy.tolist()
    capture.capture(model, inputs.input_ids[0].tolist(), NEW_TOKENS, [0], tmp_path / "a")
    with safe_open(tmp_path / "a", "pt") as file:
        assert file.get_tensor("token_ids").tolist() == greedy[0].tolist()


def test_prompts_are_named_as_generate_names_them(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/evaluating.md").read_text(encoding="utf-8")
    (lines,) = re.findall(r"```json\n(.*?)```", guide, re.DOTALL)
    path = tmp_path / "prompts.jsonl"
    path.write_text(lines + '\n{"id": 0, "text": "x"}\n{"task_id": "t", "text": "x"}\n{"text": "x"}')
    assert list(capture.read_prompts(path)) == ["1", "2", "0", "t", "5"]


def test_a_chat_that_the_template_rejects_is_refused_by_name():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = "{{ raise_exception('roles must alternate') }}"
    with pytest.raises(dspark.InputError, match="prompt a: roles must alternate"):
        capture.encode(tokenizer, "a", {"messages": [{"role": "user", "content": "x"}]})


@pytest.mark.parametrize(
    "line",
    [
        "{",
        "[]",
        '{"id": "b"}',
        '{"id": "b", "messages": []}',
        '{"id": "b", "messages": ["x"]}',
        '{"id": "b", "messages": [{"content": "x"}]}',
        '{"id": "b", "messages": [{"role": "user", "text": "x"}]}',
        '{"id": "b", "messages": [{"role": "user", "content": ["x"]}]}',
        '{"id": "a", "text": "x"}',
        '{"id": "../b", "text": "x"}',
        '{"id": "b", "text": "x", "text": "y"}',
        '{"id": "b", "text": "x", "group": ["a"]}',
        '{"id": "b", "text": "x", "gropu": "a"}',
    ],
)
def test_a_bad_prompt_is_refused_with_its_line(tmp_path, line):
    path = tmp_path / "prompts.jsonl"
    path.write_text('{"id": "a", "text": "x"}\n' + line)
    with pytest.raises(dspark.InputError, match=r"prompts\.jsonl:2: "):
        capture.read_prompts(path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"aux_hidden_stream": "attn_res"}, "needs attn_res taps"), ({"target_layer_ids": None}, "target_layer_ids")],
)
def test_the_capture_command_refuses_a_drafter_that_it_cannot_feed(fitting_case, tmp_path, change, reason):
    config = json.loads((fitting_case / "drafter/config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(dspark.InputError, match=reason):
        capture.run(SimpleNamespace(drafter=tmp_path, max_new_tokens=1))


def test_the_capture_command_does_not_guess_which_of_kimi_k3s_streams_a_drafter_reads(pytestconfig):
    drafter = pytestconfig.rootpath / "configs/kimi-k3-dspark-radixark"
    with pytest.raises(dspark.InputError, match="which of Kimi K3's two streams"):
        capture.run(SimpleNamespace(drafter=drafter, max_new_tokens=1))


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_the_capture_command_refuses_a_device_that_is_not_there(name):
    with pytest.raises(dspark.InputError, match=f"--device {name}"):
        capture.usable_device(name)
