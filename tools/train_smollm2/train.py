"""Train the drafter on a corpus, for a fixed time."""

import argparse
import logging
import time
from pathlib import Path

import torch
import torch._inductor.config
from torch import Tensor

from .batches import Batches
from .device import DEVICE
from .drafter import FLEX, new_drafter
from .optimiser import Optimiser
from .target import TARGET, Target

LOSS = '{"ce": 0.65, "kl_div": 0.35}'


class Trainer:
    def __init__(self, corpus: Tensor, tokens: int, anchors: int, attention: str) -> None:
        target = Target(TARGET)
        self.drafter = new_drafter(target, attention)
        self.batches = Batches(target, corpus, tokens)
        self.optimiser = Optimiser(self.drafter, self.batches.draw())
        self.options, _ = self.drafter.get_trainer_kwargs(
            loss_fn=LOSS,
            loss_implementation="eager",  # compiled with the rest; torch 2.11 cannot trace the fused ones
            per_position_loss_weight="dpace",
            dpace_alpha=0.4,
            max_anchors=anchors,
        )
        self.step(0.0)  # compiles

    def step(self, progress: float) -> dict[str, Tensor]:
        self.drafter.zero_grad()
        _, loss, metrics = self.drafter(**self.batches.draw(), **self.options)
        loss.backward()
        self.optimiser.step(progress)
        return metrics

    def run(self, deadline: float, folder: Path) -> None:
        start, steps = time.monotonic(), 0
        while (now := time.monotonic()) < deadline:
            metrics = self.step((now - start) / (deadline - start))
            steps += 1
            if steps % 500 == 0:
                names = ("loss", "eal", "position_0_acc", "accept_len", "confidence_abs_error")
                means = {name: (metrics[f"{name}_sum"] / metrics[f"{name}_total"]).item() for name in names}
                logging.info("step %d: %s", steps, ", ".join(f"{name} {mean:.3f}" for name, mean in means.items()))
            if steps % 2000 == 0:
                self.save(folder)
        logging.info("%d steps in %.0f s", steps, now - start)

    def save(self, folder: Path) -> None:
        if not all(weight.isfinite().all() for weight in self.drafter.parameters()):
            raise FloatingPointError("Training diverged; the last checkpoint is kept")
        self.drafter.save_pretrained(folder)
        (folder / "config.py").unlink(missing_ok=True)  # speculators' copy of its own code


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(
        "python -m train_smollm2.train", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="what train_smollm2.corpus wrote")
    parser.add_argument("output", type=Path, help="the folder for the checkpoint")
    parser.add_argument("--seconds", type=float, default=415, help="how long it runs, compiling included")
    parser.add_argument("--tokens", type=int, default=8192, help="tokens a step")
    parser.add_argument("--anchors", type=int, default=2560, help="blocks a step")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(0)
    torch._inductor.config.use_fast_math = True

    corpus = torch.load(args.corpus, map_location=DEVICE)
    if DEVICE.type == "cuda":
        trainer = Trainer(corpus, args.tokens, args.anchors, FLEX)
    else:  # FlexAttention has no backward pass on a CPU
        torch.compiler.set_stance("force_eager")
        trainer = Trainer(corpus, args.tokens // 4, args.anchors // 4, "sdpa")
    try:
        trainer.run(start + args.seconds, args.output)
    finally:
        trainer.save(args.output)


if __name__ == "__main__":
    main()
