"""Compare the results of a greedy `dspark generate` with transformers' target and with the trainer's two models."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForCausalLM

from .drafter import Drafter
from .kda import CHUNK
from .target import Target


def read_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def shortfalls(logits: Tensor, chosen: Tensor) -> Tensor:
    """How far each chosen token's logit is below the best."""
    return (logits.amax(-1) - logits.gather(-1, chosen[..., None])[..., 0]).flatten()


def report_choices(what: str, parts: list[Tensor]) -> None:
    gaps = torch.cat(parts)
    print(f"{what}: {int((gaps == 0).sum())} of {len(gaps)} are the best; the rest are within {gaps.max():.3f} of it")


def compare(models: Path, prompts: Path, results: Path) -> None:
    """Every model is given dspark's tokens, so one near tie does not set all that follows apart."""
    reference = AutoModelForCausalLM.from_pretrained(models / "target", dtype=torch.float32)
    target = Target().eval()
    target.load_state_dict(load_file(models / "target/model.safetensors"))
    drafter = Drafter(target.model.embed_tokens.weight, target.lm_head.weight)
    drafter.load_state_dict(load_file(models / "drafter/model.safetensors"))

    texts = {str(line["id"]): line["text"].encode() for line in read_lines(prompts)}
    all_rounds = read_lines(results / "rounds.jsonl")
    logit_errors, token_gaps, draft_gaps, confidence_errors = [], [], [], []
    for output in read_lines(results / "outputs.jsonl"):
        prompt = texts[output["request"]]
        tokens = torch.tensor([*prompt, *output["token_ids"]])
        expected = reference(tokens[None]).logits[0]
        logits, taps = target(F.pad(tokens, (0, -len(tokens) % CHUNK))[None])
        logit_errors.append((logits[0, : len(tokens)] - expected).abs().max())
        token_gaps.append(shortfalls(expected[len(prompt) - 1 : -1], tokens[len(prompt) :]))

        rounds = [line for line in all_rounds if line["request"] == output["request"]]
        anchors, drafts, confidences = (
            torch.tensor([line[key] for line in rounds]) for key in ("position", "drafts", "confidence")
        )
        previous = torch.cat([tokens[anchors, None], drafts[:, :-1]], 1)
        logits, confidence = drafter(torch.cat(taps, -1), anchors[None], previous[None])
        draft_gaps.append(shortfalls(logits[0], drafts))
        confidence_errors.append((confidence[0].sigmoid() - confidences).abs().flatten())

    print(f"The trainer's target against transformers: logits differ by at most {max(logit_errors):.1e}")
    report_choices("dspark's tokens, by transformers", token_gaps)
    report_choices("dspark's drafts, by the trainer's drafter", draft_gaps)
    print(f"Their confidences differ by {torch.cat(confidence_errors).mean():.4f} on average")


def main() -> None:
    parser = argparse.ArgumentParser("python -m train_demo.compare", description=__doc__)
    parser.add_argument("models", type=Path, help="the folder with target/ and drafter/")
    parser.add_argument("prompts", type=Path, help="the run's generate.prompts")
    parser.add_argument("results", type=Path, help="the run's --output")
    with torch.no_grad():
        compare(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
