"""Run a transformers model on text prompts, and write its greedy output as captures for `dspark replay`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from dspark import InputError
from dspark._native import read_tap_config
from dspark.hf.taps import check_fit, taps_of
from dspark.index import group_of, json_lines

Prompt = dict[str, Any]


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"--device {name}: {error}") from None


def read_prompts(path: Path) -> dict[str, Prompt]:
    """Each prompt by its id, which will name a file. As for `dspark generate`, that is by default its number."""
    prompts: dict[str, Prompt] = {}

    def named(prompt: Any) -> tuple[str, Prompt]:
        if not isinstance(prompt, dict) or not (isinstance(prompt.get("text"), str) or "messages" in prompt):
            raise ValueError('expected {"text": "..."} or {"messages": [...]}')
        if not isinstance(prompt.get("text"), str):
            _check_messages(prompt["messages"])
        name = str(next((prompt[key] for key in ("id", "task_id") if prompt.get(key) is not None), len(prompts) + 1))
        if not name or name.startswith(".") or "/" in name or name in prompts:
            raise ValueError(f"the id {name!r} is repeated, or cannot name a file")
        return name, prompt | {"group": group_of(prompt)}

    try:
        for name, prompt in json_lines(path, named):
            prompts[name] = prompt
    except ValueError as error:
        raise InputError(str(error)) from None
    if not prompts:
        raise InputError(f"{path} holds no prompts")
    return prompts


def _check_messages(messages: Any) -> None:
    if not isinstance(messages, list) or not messages:
        raise ValueError("messages must be a list of one or more")
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError(f"messages[{index}] needs a role")
        # A template would pass over a message with no content, or print a list as Python does.
        if message.get("tool_calls") is None and not isinstance(message.get("content"), str):
            raise ValueError(f"messages[{index}] needs a text as its content")


def encode(tokenizer: PreTrainedTokenizerBase, name: str, prompt: Prompt) -> list[int]:
    if isinstance(prompt.get("text"), str):
        return list(tokenizer(prompt["text"])["input_ids"])
    try:
        return list(tokenizer.apply_chat_template(prompt["messages"], add_generation_prompt=True)["input_ids"])
    except Exception as error:  # A chat template may raise anything.
        raise InputError(f"prompt {name}: {error}") from None


def capture(
    model: PreTrainedModel,
    prompt: list[int],
    new_tokens: int,
    layers: list[int],
    path: Path,
    group: str | int | None = None,
) -> None:
    """Only a whole capture gets its name. The model keeps nothing of its generation config but EOS and padding."""
    # `generate` would fill a config that is passed to it with the model's penalties, beams and the like.
    own = model.generation_config
    model.generation_config = GenerationConfig(eos_token_id=own.eos_token_id, pad_token_id=own.pad_token_id)
    given = torch.tensor([prompt], device=model.device)
    with torch.no_grad():
        tokens = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=new_tokens)
        states = model.base_model(tokens, output_hidden_states=True, use_cache=False).hidden_states
    tensors = {
        "hidden_states": taps_of(states, layers).to("cpu", torch.bfloat16),
        "token_ids": tokens[0].cpu(),
        "loss_mask": torch.arange(tokens.shape[1]) >= len(prompt),
    }
    partial = path.with_name(f".{path.name}")
    labels = {} if group is None else {"group": str(group)}
    save_file(tensors, partial, metadata={"target_layer_ids": json.dumps(layers), **labels})
    partial.replace(path)


def run(arguments: argparse.Namespace) -> None:
    if arguments.max_new_tokens < 1:
        raise InputError(f"--max-new-tokens is {arguments.max_new_tokens}, but must be 1 or more")
    kind, layers, width, vocabulary = read_tap_config(arguments.drafter)
    if kind != "prefix":
        raise InputError(f"{arguments.drafter} needs {kind} taps, but transformers gives prefix ones")
    device = usable_device(arguments.device)
    prompts = read_prompts(arguments.prompts)
    paths = {name: arguments.output / f"{name}.safetensors" for name in prompts}
    if taken := [path for path in paths.values() if path.exists() and not arguments.overwrite]:
        raise InputError(f"{taken[0]} exists; pass --overwrite, or choose another folder")
    arguments.output.mkdir(parents=True, exist_ok=True)

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).to(device)
    check_fit(model, layers, width, vocabulary)
    room = getattr(model.config.get_text_config(), "max_position_embeddings", sys.maxsize) - arguments.max_new_tokens
    encoded = {name: encode(tokenizer, name, prompt) for name, prompt in prompts.items()}
    for name, tokens in encoded.items():
        if not 0 < len(tokens) <= room:
            raise InputError(f"prompt {name} has {len(tokens)} tokens, but must have from 1 to {room}")
    for name, tokens in encoded.items():
        capture(model, tokens, arguments.max_new_tokens, layers, paths[name], prompts[name]["group"])
        print(paths[name], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="dspark-capture",
        description=__doc__,
        epilog="Example: dspark-capture my-model prompts.jsonl --drafter my-drafter --output captures",
        allow_abbrev=False,
    )
    parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("prompts", type=Path, help='JSON Lines with "text" or "messages", and perhaps "id" and "group"')
    parser.add_argument("--drafter", type=Path, required=True, metavar="DIR", help="its config.json names the layers")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="gets one capture per prompt")
    parser.add_argument("--max-new-tokens", type=int, default=256, metavar="N", help="default: %(default)s")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="default: %(default)s")
    parser.add_argument("--overwrite", action="store_true", help="replace captures that exist")
    try:
        run(parser.parse_args())
    except (ValueError, OSError) as error:
        parser.exit(2, f"dspark-capture: {error}\n")
