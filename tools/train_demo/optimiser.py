"""Muon for the matrices inside the layers and AdamW for the rest, on a schedule that follows the clock."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .device import ACTIVATION_TYPE, ON_GPU, mixed_precision, recorded

MUON_RATE = 0.015
ADAM_RATE = 0.004
MOMENTUM = 0.95
WARM_UP_STEPS = 30
REPORTS = 10


def orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with the coefficients of Keller Jordan's Muon."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-7)).to(ACTIVATION_TYPE)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


class Optimiser:
    """Unlike torch.optim.Muon, it takes all matrices of one shape at once, and a graph can record it."""

    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        by_shape: defaultdict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        others: list[nn.Parameter] = []
        for name, weight in model.named_parameters():
            inner = weight.ndim == 2 and min(weight.shape) >= 64 and "embed" not in name and "head" not in name
            (by_shape[weight.shape] if inner else others).append(weight)
        self.groups = [(group, torch.zeros(len(group), *shape)) for shape, group in by_shape.items()]
        self.weight_decay = weight_decay
        self.muon_rate, self.adam_rate = torch.zeros(()), torch.zeros(())
        self.adam = torch.optim.AdamW(
            others, self.adam_rate, betas=(0.9, 0.98), weight_decay=0, fused=True, capturable=ON_GPU
        )

    def set_rate(self, share: float) -> None:
        self.muon_rate.fill_(MUON_RATE * share)
        self.adam_rate.fill_(ADAM_RATE * share)

    def step(self) -> None:
        self.adam.step()
        with torch.no_grad():
            for group, momentum in self.groups:
                gradients = torch.stack([weight.grad for weight in group])
                momentum.lerp_(gradients, 1 - MOMENTUM)
                outputs, inputs = group[0].shape
                update = orthogonalised(gradients.lerp_(momentum, MOMENTUM)) * max(1, outputs / inputs) ** 0.5
                weights = torch.stack(group)
                weights -= self.muon_rate * (update + self.weight_decay * weights)
                torch._foreach_copy_(group, weights.unbind())


def fit(
    model: nn.Module, random_loss: Callable[[], Tensor], seconds: float, rate: float = 1, weight_decay: float = 0
) -> None:
    """Trains for that long, on the batches that `random_loss` draws, and rounds the weights to bf16."""
    optimiser = Optimiser(model, weight_decay)
    last_loss = torch.zeros(())

    def train() -> None:
        model.zero_grad()
        with mixed_precision():
            loss = random_loss()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        last_loss.copy_(loss.detach())

    step = recorded(train)
    start, steps, reports = time.monotonic(), 0, 0
    while reports < REPORTS:
        progress = min((time.monotonic() - start) / seconds, 1)
        steps += 1
        optimiser.set_rate(rate * min(steps / WARM_UP_STEPS, 1) * (1 - progress))
        step()
        loss = last_loss.item()  # waits, so that the clock measures the device
        if int(progress * REPORTS) > reports:
            reports = int(progress * REPORTS)
            logging.info("step %d: loss %.3f", steps, loss)
    model.eval()
    for tensor in model.state_dict().values():
        tensor.copy_(tensor.bfloat16())
