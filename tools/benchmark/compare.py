#!/usr/bin/env python3
"""Time dspark and the PyTorch baseline on this GPU, one after the other, and write a table and a plot.

    compare.py OUTPUT_FOLDER

Needs PyTorch and Matplotlib. It runs build/release/bin/dspark, or the program that $DSPARK names.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[2]


class Shape(NamedTuple):
    batch: int
    context: int
    one_rank_of: int

    @property
    def share(self) -> str:
        return "whole" if self.one_rank_of == 1 else f"one rank of {self.one_rank_of}"


class Result(NamedTuple):
    shape: Shape
    floor_ms: float
    baseline_ms: float
    step_ms: float
    call_ms: float


SHAPES = [
    Shape(1, 1024, 1),
    Shape(1, 32768, 1),
    Shape(8, 8192, 1),
    Shape(64, 1024, 1),
    Shape(1, 1024, 8),
    Shape(8, 8192, 8),
]


def run_baseline() -> list[dict[str, Any]]:
    """The GPU and its rates, then one entry per shape."""
    shapes = [",".join(map(str, shape)) for shape in SHAPES]
    lines = subprocess.check_output([sys.executable, Path(__file__).with_name("torch_step.py"), *shapes], text=True)
    return [json.loads(line) for line in lines.splitlines()]


def run_dspark(shape: Shape, output: Path) -> dict[str, Any]:
    folder = output / "-".join(map(str, shape))
    settings = [f"--set=bench.{key}={value}" for key, value in {**shape._asdict(), "prefill_tokens": 0}.items()]
    program = os.environ.get("DSPARK", ROOT / "build/release/bin/dspark")
    bench = [program, "bench", ROOT / "configs/bench.yaml", "--set=runtime.device=cuda", *settings]
    subprocess.run([*bench, "--output", folder, "--overwrite"], stdout=subprocess.DEVNULL, check=True)
    row: dict[str, Any] = json.loads((folder / "bench.json").read_text(encoding="utf-8"))["rows"][0]
    return row


def table(results: list[Result]) -> str:
    lines = [
        "| Batch | Context | Share | Floor ms | PyTorch ms | dspark ms | Call ms | dspark / floor | Speed-up |",
        "|--:|--:|---|--:|--:|--:|--:|--:|--:|",
    ]
    for shape, floor, baseline, step, call in results:
        lines.append(
            f"| {shape.batch} | {shape.context:,} | {shape.share} | {floor:.3f} | {baseline:.3f} | {step:.3f} "
            f"| {call:.3f} | {step / floor:.2f} | {baseline / step:.2f} |"
        )
    return "\n".join(lines)


def plot(results: list[Result], title: str, file: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for offset, name, colour, ratios in [
        (-0.2, "PyTorch", "#b0b0b0", [result.baseline_ms / result.floor_ms for result in results]),
        (0.2, "dspark", "#2a6fb0", [result.step_ms / result.floor_ms for result in results]),
    ]:
        bars = axes.barh([i + offset for i in range(len(results))], ratios, 0.4, label=name, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1, label="floor")
    labels = [f"batch {shape.batch}, context {shape.context:,}\n{shape.share}" for shape, *_ in results]
    axes.set_yticks(range(len(results)), labels)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set(title=title, xlabel="time of a draft round, in multiples of the floor")
    axes.legend()
    figure.savefig(file, dpi=100)


def main(output: Path) -> None:
    gpu, *baselines = run_baseline()
    results = []
    for shape, baseline in zip(SHAPES, baselines, strict=True):
        row = run_dspark(shape, output)
        results.append(Result(shape, baseline["floor_ms"], baseline["step_ms"], row["step_ms"], row["call_ms"]))
    text = f"{gpu['gpu']}: {gpu['read_gb_s']:,} GB/s read, {gpu['tflop_s']} TFLOP/s\n\n{table(results)}\n"
    print(text, end="")
    (output / "rounds.md").write_text(text, encoding="utf-8")
    plot(results, gpu["gpu"], output / "rounds.png")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
