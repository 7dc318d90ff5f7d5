"""Train a byte-level Kimi-Linear target on a text, then a DSpark drafter on that target's greedy output."""

import argparse
import logging
from pathlib import Path

import torch

from .checkpoints import DRAFTER_CONFIG, TARGET_CONFIG, save
from .device import use_best_device
from .drafter import Drafter
from .rollouts import ROLLOUT_BATCH, roll_out
from .target import Target
from .text import Corpus, tokens_of, write_prompts
from .training import TargetTrainer, report_bits_per_byte, train_drafter


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m train_demo", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", type=Path, help="UTF-8 prose, with blank lines between paragraphs")
    parser.add_argument("output", type=Path, help="the folder for target/, drafter/ and the prompts")
    parser.add_argument("--target-seconds", type=float, default=50, help="how long the target learns the text")
    parser.add_argument("--loop-seconds", type=float, default=33, help="how long it then learns not to loop")
    parser.add_argument("--drafter-seconds", type=float, default=50, help="how long the drafter trains")
    parser.add_argument("--rollouts", type=int, default=32768, help="sequences for the drafter, of 0.6 MB each")
    parser.add_argument("--batch", type=int, default=48, help="sequences in a training step")
    arguments = parser.parse_args()
    if any(value <= 0 for value in vars(arguments).values() if not isinstance(value, Path)):
        parser.error("times and counts must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    use_best_device()
    torch.manual_seed(0)

    corpus = Corpus.read(arguments.text)
    arguments.output.mkdir(parents=True, exist_ok=True)
    write_prompts(corpus.prompts(8), arguments.output / "prompts.jsonl")
    write_prompts(corpus.prompts(128), arguments.output / "more-prompts.jsonl")
    text = tokens_of(corpus.training)

    logging.info("training the target on %d bytes", len(text))
    target = Target()
    trainer = TargetTrainer(target, text, arguments.batch)
    trainer.learn_text(arguments.target_seconds)
    trainer.unlearn_loops(arguments.loop_seconds, min(arguments.rollouts, ROLLOUT_BATCH))
    save(target, TARGET_CONFIG, arguments.output / "target")
    report_bits_per_byte(target, text, arguments.batch, "training")
    report_bits_per_byte(target, tokens_of(corpus.held_out), arguments.batch, "held-out")

    logging.info("training the drafter")
    rollouts = roll_out(target, text, arguments.rollouts)
    drafter = Drafter(target.model.embed_tokens.weight, target.lm_head.weight)
    train_drafter(drafter, rollouts, arguments.batch, arguments.drafter_seconds)
    save(drafter, DRAFTER_CONFIG, arguments.output / "drafter")


if __name__ == "__main__":
    main()
