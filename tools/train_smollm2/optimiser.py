"""The drafter's optimiser and its schedule."""

import torch
from speculators import DSparkDraftModel
from speculators.train.optimizers import split_named_params_for_muon
from torch import Tensor

MUON_RATE, ADAM_RATE, WARM_UP = 2e-3, 3e-3, 0.01


class Optimiser:
    """Muon and AdamW on float32 copies of the drafter's bfloat16 weights.

    The taps' channels differ in size by orders of magnitude, so the copy of `fc` is kept as it
    would be for channels of equal size.
    """

    def __init__(self, drafter: DSparkDraftModel, batch: dict[str, Tensor]) -> None:
        self.channel_size = batch["hidden_states"][batch["loss_mask"] == 1].float().square().mean(0).sqrt()
        matrices, others = split_named_params_for_muon(drafter)
        self.weights = [weight for _, weight in matrices + others]
        self.copies = [weight.detach().float() for weight in self.weights]
        self.gradients = [torch.zeros_like(copy) for copy in self.copies]
        for copy, gradient in zip(self.copies, self.gradients, strict=True):
            copy.grad = gradient
        self.fc = [name for name, _ in matrices].index("fc.weight")
        rest = self.copies[len(matrices) :]
        groups = [
            {"params": [copy for copy in rest if copy.ndim == 2], "weight_decay": 0.05},
            {"params": [copy for copy in rest if copy.ndim == 1], "weight_decay": 0.0},
        ]
        self.muon = torch.optim.Muon(self.copies[: len(matrices)], weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
        self.adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self._publish()

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """The rate rises until WARM_UP, then falls linearly to 0 at `progress` 1."""
        torch._foreach_copy_(self.gradients, [weight.grad for weight in self.weights])
        self.gradients[self.fc] /= self.channel_size
        torch.nn.utils.clip_grad_norm_(self.copies, 1.0)
        for optimiser, rate in ((self.muon, MUON_RATE), (self.adam, ADAM_RATE)):
            for group in optimiser.param_groups:
                group["lr"] = rate * max(0.0, min(progress / WARM_UP, 1 - progress))
            optimiser.step()
        self._publish()

    @torch.no_grad()
    def _publish(self) -> None:
        torch._foreach_copy_(self.weights, self.copies)
        self.weights[self.fc].copy_(self.copies[self.fc] / self.channel_size)
