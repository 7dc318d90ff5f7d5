"""Record what a drafter should score, in float32, by transformers and speculators alone."""

import argparse
import json
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path

import torch
from speculators import SpeculatorModel, SpeculatorModelConfig
from torch import Tensor
from transformers import AutoModelForCausalLM

from .device import DEVICE
from .target import TARGET

NEW_TOKENS = 128
MARGIN = 0.25  # a choice is sure if its logit leads by more than this
NGRAM, LOOPING = 8, 0.25  # an answer loops if more than this share of its n-grams are repeats


@dataclass
class Round:
    anchor: int  # a position in prompt + answer
    drafts: list[int]
    accepted: int
    sure: int  # leading drafts that are sure


@dataclass
class Record:
    id: str
    group: str
    prompt_tokens: int
    answer: list[int]
    sure: int  # leading tokens of the answer that are sure
    repeated: float  # the share of its n-grams that are repeats
    rounds: list[Round]


def common_prefix(left: list[int], right: list[int]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))))


def leading_sure(logits: Tensor) -> Tensor:
    """Counts the leading rows of [..., rows, vocabulary] whose choice is sure."""
    best, second = logits.topk(2).values.unbind(-1)
    return (best - second > MARGIN).cumprod(-1).sum(-1)


def repeated_share(tokens: list[int]) -> float:
    ngrams = [tuple(tokens[start : start + NGRAM]) for start in range(len(tokens) - NGRAM + 1)]
    return round(1 - len(set(ngrams)) / len(ngrams), 3) if ngrams else 0.0


class Pair:
    """transformers' target and speculators' drafter."""

    def __init__(self, folder: Path) -> None:
        self.target = AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32).to(DEVICE)
        config = SpeculatorModelConfig.from_pretrained(folder)
        config.transformer_layer_config._attn_implementation = "sdpa"
        self.drafter = SpeculatorModel.from_pretrained(folder, config=config, dtype=torch.float32).to(DEVICE).eval()
        self.block, self.stop = config.block_size, self.target.config.eos_token_id

    def answer(self, prompts: list[list[int]]) -> list[list[int]]:
        """Greedy answers, with the stop token where one came."""
        width = max(map(len, prompts))
        ids = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=DEVICE)
        rows = self.target.generate(
            ids.clamp_min(0), attention_mask=(ids >= 0).long(), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        return [row[: row.index(self.stop) + 1] if self.stop in row else row for row in rows[:, width:].tolist()]

    def read(self, tokens: list[int]) -> tuple[Tensor, Tensor]:
        """The target's logits and taps at every position."""
        output = self.target(torch.tensor([tokens], device=DEVICE), output_hidden_states=True)
        return output.logits[0], torch.cat([output.hidden_states[tap][0] for tap in self.drafter.target_layer_ids], 1)

    def draft(self, tokens: list[int], taps: Tensor, first: int) -> tuple[list[list[int]], list[int]]:
        """The drafts, and how many are sure, for each anchor from `first` that has a whole block after it."""
        ids = torch.tensor([tokens], device=DEVICE)
        anchors = len(tokens) - self.block - first
        mask = torch.arange(len(tokens), device=DEVICE)[None] >= first
        unused = taps.new_zeros(1, len(tokens), self.drafter.hidden_size)
        hidden, logits, *_ = self.drafter._backbone_forward(
            taps[None], ids, mask, unused, torch.zeros_like(ids), max_anchors=anchors
        )
        hidden, logits = hidden.view(anchors, self.block, -1), logits.view(anchors, self.block, -1)
        previous = ids[0, first : first + anchors, None]
        for row in range(self.block):
            at = slice(row, row + 1)
            logits[:, at] += self.drafter.markov_head.block_bias(prev_token_ids=previous, hidden_states=hidden[:, at])
            previous = logits[:, at].argmax(-1)
        return logits.argmax(-1).tolist(), leading_sure(logits).tolist()

    def replay(self, name: str, group: str, prompt: list[int], answer: list[int]) -> Record:
        tokens, first = prompt + answer, len(prompt)
        logits, taps = self.read(tokens)
        choices = logits[first - 1 : -1]
        if choices.argmax(-1).tolist() != answer:
            raise ValueError(f"{name}: the answer changes when it is read back alone")
        drafts, sure = self.draft(tokens, taps, first) if len(answer) > self.block else ([], [])
        rounds, done = [], 0
        while done < len(drafts):
            accepted = common_prefix(drafts[done], answer[done + 1 :])
            rounds.append(Round(first + done, drafts[done], accepted, sure[done]))
            done += accepted + 1
        return Record(name, group, first, answer, int(leading_sure(choices)), repeated_share(answer), rounds)

    def check_live(self, prompt: list[int], record: Record) -> None:
        """Decodes speculatively from the prompt alone, so no later token exists to leak, and compares."""
        logits, taps = self.read(prompt)
        tokens = [*prompt, int(logits[-1].argmax())]
        for expected in record.rounds:
            anchor = len(tokens) - 1
            padded = torch.cat([taps[:anchor], taps.new_zeros(self.block + 1, taps.shape[1])])
            (drafts,), _ = self.draft(tokens + [0] * self.block, padded, anchor)
            logits, taps = self.read(tokens + drafts)
            choices = logits[anchor:].argmax(-1).tolist()
            accepted = common_prefix(drafts, choices)
            if (anchor, drafts, accepted) != (expected.anchor, expected.drafts, expected.accepted):
                raise ValueError(f"{record.id}: live decoding drafts {drafts} at {anchor}, not {expected}")
            tokens += choices[: accepted + 1]


def summarize(records: list[Record]) -> dict[str, float | None]:
    def acceptance_length(some: list[Record]) -> float | None:
        lengths = [each.accepted + 1 for record in some for each in record.rounds]
        return round(sum(lengths) / len(lengths), 4) if lengths else None

    plain = [record for record in records if record.repeated <= LOOPING]
    return {
        "answers": len(records),
        "rounds": sum(len(record.rounds) for record in records),
        "acceptance_length": acceptance_length(records),
        "looping_answers": len(records) - len(plain),
        "acceptance_length_without_loops": acceptance_length(plain),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser("python -m train_smollm2.evaluate", description=__doc__)
    parser.add_argument("drafter", type=Path, help="the checkpoint's folder")
    parser.add_argument("prompts", type=Path, help="JSON Lines with id, group and token_ids")
    parser.add_argument("output", type=Path, help="the JSON file to write")
    args = parser.parse_args()

    pair = Pair(args.drafter)
    prompts = [json.loads(line) for line in args.prompts.read_text(encoding="utf-8").splitlines()]
    answers = pair.answer([prompt["token_ids"] for prompt in prompts])
    records = [
        pair.replay(p["id"], p["group"], p["token_ids"], answer) for p, answer in zip(prompts, answers, strict=True)
    ]
    pair.check_live(prompts[0]["token_ids"], records[0])

    groups = {each.group: summarize([r for r in records if r.group == each.group]) for each in records}
    head = {"target": TARGET, "dtype": "float32", "new_tokens": NEW_TOKENS, "drafts": pair.block, "margin": MARGIN}
    summary = json.dumps({**head, "all": summarize(records), "groups": groups}, indent=1)
    lines = ",\n".join(json.dumps(asdict(record), separators=(",", ":")) for record in records)
    args.output.write_text(f'{summary[:-2]},\n "prompts": [\n{lines}\n]}}\n', encoding="utf-8")
    print(summary)


if __name__ == "__main__":
    main()
