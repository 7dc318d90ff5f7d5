"""Scripts of whole conversations, as tensors that a decoder follows on the device."""

from functools import cache

import torch
from transformers import PreTrainedTokenizerBase

from .device import DEVICE
from .seeds import STOP, Hole, Seeds

CAPACITY = 512  # tokens in a conversation


class Tape:
    """Scripts end to end. An entry is one fixed token or, where `token` is -1, a hole."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, scripts: int, seed: int) -> None:
        vocabulary = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        seeds = Seeds(vocabulary, seed)
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": "@"}], add_generation_prompt=True, tokenize=False
        )
        before, after = chat.split("@")
        encode = cache(tokenizer.encode)
        enders: dict[str, int] = {}
        entries: list[tuple[int, int, int, float, bool]] = []
        starts: list[int] = []
        while len(starts) < scripts:
            script = [before, *seeds.user_turn(), after, seeds.answer()]
            if sum(part.limit if isinstance(part, Hole) else len(encode(part)) for part in script) > CAPACITY:
                continue
            starts.append(len(entries))
            for part in script:
                if isinstance(part, Hole):
                    ender = enders.setdefault(part.until, len(enders))
                    entries.append((-1, ender, part.limit, part.temperature, part.answer))
                else:
                    entries += [(token, 0, 0, 0.0, False) for token in encode(part)]
        columns = (torch.tensor(column, device=DEVICE) for column in zip(*entries, strict=True))
        self.token, self.ender, self.limit, self.temperature, self.answer = columns
        self.starts = torch.tensor(starts, device=DEVICE)
        self.first = torch.zeros_like(self.answer).index_fill(0, self.starts, True)
        ends = [[until in text or text == STOP for text in vocabulary] for until in enders]
        self.ends = torch.tensor(ends, device=DEVICE)
