"""What each model is trained to do."""

import copy
import logging
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .device import mixed_precision
from .drafter import Drafter, block_tokens
from .layers import Norm, linear
from .optimiser import fit
from .repetition import echoes, repetition_penalty
from .rollouts import Rollouts, roll_out
from .shapes import CONTEXT, DRAFTS, HIDDEN, VOCABULARY
from .target import Target
from .text import random_windows

ECHO_WEIGHT, ECHO_SHARPNESS = 0.3, 1.5
UNLEARNING_ROUNDS = 3
ANCHORS_PER_SEQUENCE = 32
# A draft counts only if those before it are accepted, so each weighs less than the last.
DRAFT_WEIGHT_RATIO = 0.8


def cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    """Of [batch, rows, vocabulary] logits, against tokens or distributions."""
    return F.cross_entropy(logits.float().flatten(0, 1), wanted.flatten(0, 1))


class TargetTrainer(nn.Module):
    """The target, and a head that names the byte which would repeat earlier text.

    That head is not shipped. It makes the target learn to look back, which it must do to avoid a loop.
    """

    def __init__(self, target: Target, text: Tensor, batch: int) -> None:
        super().__init__()
        self.target, self.text, self.batch = target, text, batch
        self.echo_head = nn.Sequential(Norm(HIDDEN), linear(HIDDEN, VOCABULARY))

    def loss(self, tokens: Tensor, wanted: Tensor, lengths: Tensor) -> Tensor:
        logits, taps = self.target(tokens)
        echo = cross_entropy(self.echo_head(taps[-1]), (ECHO_SHARPNESS * lengths).softmax(-1))
        return cross_entropy(logits, wanted) + ECHO_WEIGHT * echo

    def learn_text(self, seconds: float) -> None:
        def random_loss() -> Tensor:
            windows = random_windows(self.text, self.batch, CONTEXT + 1)
            return self.loss(windows[:, :-1], windows[:, 1:], echoes(windows[:, :-1]))

        fit(self.train(), random_loss, seconds, weight_decay=0.1)

    def unlearn_loops(self, seconds: float, rollouts: int) -> None:
        """Distils the target less a repetition penalty into itself, so that decoding needs no penalty.

        It learns on real text and on its own greedy text, to which each round adds the loops that remain.
        """
        teacher = copy.deepcopy(self.eval().target).requires_grad_(False)
        pool = random_windows(self.text, rollouts, CONTEXT)

        def random_loss() -> Tensor:
            tokens = pool[torch.randint(len(pool), (self.batch,))]
            lengths = echoes(tokens)
            return self.loss(tokens, (teacher(tokens)[0] - repetition_penalty(tokens, lengths)).softmax(-1), lengths)

        for _ in range(UNLEARNING_ROUNDS):
            pool = torch.cat([pool, roll_out(self.target, self.text, rollouts).tokens[:, :CONTEXT]])
            fit(self, random_loss, seconds / UNLEARNING_ROUNDS, rate=0.3)


def report_bits_per_byte(target: Target, text: Tensor, batch: int, name: str) -> None:
    windows = random_windows(text, batch, CONTEXT + 1)
    with torch.no_grad(), mixed_precision():
        loss = cross_entropy(target(windows[:, :-1])[0], windows[:, 1:])
    logging.info("%s text: %.2f bits per byte", name, loss.item() / math.log(2))


def train_drafter(drafter: Drafter, rollouts: Rollouts, batch: int, seconds: float) -> None:
    weights = DRAFT_WEIGHT_RATIO ** torch.arange(DRAFTS)
    weights /= weights.mean()

    def random_loss() -> Tensor:
        rows = torch.randint(len(rollouts.tokens), (batch,))
        first = rollouts.prompt_lengths[rows]
        anchors = first + torch.randint(1 << 30, (batch, ANCHORS_PER_SEQUENCE)) % (CONTEXT + 1 - DRAFTS - first)
        blocks = block_tokens(rollouts.tokens[rows], anchors)
        logits, confidence = drafter(rollouts.taps[rows], anchors, blocks[..., :-1])
        wanted = blocks[..., 1:]
        drafting = F.cross_entropy(logits.flatten(0, 2), wanted.flatten(), reduction="none").view_as(wanted)
        # The confidence is the chance of a draft given that those before it were accepted.
        right = (logits.argmax(-1) == wanted).float()
        reached = F.pad(right[..., :-1], (1, 0), value=1).cumprod(-1)
        return (drafting * weights).mean() + F.binary_cross_entropy_with_logits(confidence, right, reached)

    fit(drafter, random_loss, seconds, weight_decay=0.02)
