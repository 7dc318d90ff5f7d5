#!/usr/bin/env python3
"""Print a Markdown table of demo/smollm2's acceptance length by group of prompts, for each format and temperature.

It runs build/release/bin/dspark, or the program that $DSPARK names. Other flags go on to `dspark generate`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DECODINGS = {"Greedy": 0, "Temperature 1": 1}
WEIGHTS = ["bf16", "fp8", "mxfp4"]

Line = dict[str, Any]


def read_lines(file: Path) -> list[Line]:
    lines = []
    for number, text in enumerate(file.read_text(encoding="utf-8").split("\n"), 1):
        if text := text.removeprefix("\ufeff").strip():
            try:
                lines.append(json.loads(text))
            except json.JSONDecodeError as error:
                sys.exit(f"{file}:{number}: {error.msg}")
    return lines


def read_groups(prompts: Path) -> dict[str, str]:
    """Each request's group, by the name that the results give it."""
    try:
        return {str(prompt["id"]): str(prompt["group"]) for prompt in read_lines(prompts)}
    except (KeyError, TypeError):
        sys.exit(f"{prompts}: every line must be an object with an id and a group")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"{prompts}: {error}")


def generate(settings: dict[str, object], flags: list[str]) -> list[Line]:
    """Returns the run's rounds."""
    program = os.environ.get("DSPARK", ROOT / "build/release/bin/dspark")
    command = [program, "generate", ROOT / "demo/smollm2/experiment.yaml", *flags]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        if status := subprocess.call([*command, "--output", folder], stdout=subprocess.DEVNULL):
            sys.exit(status)
        return read_lines(Path(folder, "rounds.jsonl"))


def acceptance_length(rounds: list[Line]) -> str:
    return f"{1 + fmean(line['accepted'] for line in rounds):.2f}" if rounds else "no rounds"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path, help="JSON Lines with id, group and token_ids")
    arguments, flags = parser.parse_known_args()
    group_of = read_groups(arguments.prompts)
    groups = list(dict.fromkeys(group_of.values()))

    rows = []
    for decoding, temperature in DECODINGS.items():
        for weights in WEIGHTS:
            settings = {
                "generate.prompts": arguments.prompts,
                "drafter.weights": weights,
                "sampling.temperature": temperature,
            }
            rounds = generate(settings, flags)
            by_group = [[line for line in rounds if group_of[str(line["request"])] == group] for group in groups]
            rows.append([decoding, f"`{weights}`", *map(acceptance_length, [*by_group, rounds]), f"{len(rounds):,}"])

    print_row("Decoding", "`drafter.weights`", *groups, "All", "Rounds")
    print("|---|---|" + "--:|" * (len(groups) + 2))
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    main()
