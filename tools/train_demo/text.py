"""The training text, and the prompts that are held out of it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import torch

HELD_OUT_SHARE = 0.02
PROMPT_BYTES = 56


@dataclass(frozen=True)
class Corpus:
    training: str
    held_out: str

    @staticmethod
    def read(file: Path) -> "Corpus":
        """Puts each paragraph on one line, drops headings and marks of emphasis, and holds out the end."""
        blocks = re.split(r"\n\s*\n", file.read_text(encoding="utf-8").replace("_", ""))
        lines = (" ".join(block.split()) for block in blocks)
        paragraphs = [line for line in lines if re.search(r"""[.,;:!?"'-]$""", line)]
        split = round(len(paragraphs) * (1 - HELD_OUT_SHARE))
        return Corpus("\n".join(paragraphs[:split]), "\n".join(paragraphs[split:]))

    def prompts(self, count: int) -> list[str]:
        """The first words of evenly spaced held-out paragraphs."""
        paragraphs = [line for line in self.held_out.split("\n") if len(line) > PROMPT_BYTES]
        openings = [line[:PROMPT_BYTES].rpartition(" ")[0] for line in paragraphs]
        unseen = [opening for opening in openings if opening not in self.training]
        return [unseen[i * len(unseen) // count] for i in range(count)]


def write_prompts(prompts: list[str], file: Path) -> None:
    file.write_text("".join(json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(prompts, 1)))


def tokens_of(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode()))


def random_windows(tokens: torch.Tensor, count: int, length: int) -> torch.Tensor:
    return tokens[torch.randint(len(tokens) - length + 1, (count, 1)) + torch.arange(length)]
