"""Join the rows of several `dspark bench` runs in one file, and print them as one table.

    join_benches.py JOINED.json BENCH.json...

List the runs from the fewest ranks to the most. Speed-ups are over the first, and the hardware is the last one's.
"""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def shape(row: Json) -> tuple[int, int]:
    return row["batch"], row["context"]


def join(runs: list[Json]) -> Json:
    rows = [{**row, "transport": run["transport"]} for run in runs for row in run["rows"]]
    return {
        "format_version": runs[-1]["format_version"],
        "hardware": runs[-1]["hardware"],
        "rows": sorted(rows, key=shape),
    }


def table(rows: list[Json]) -> str:
    lines = ["batch   context  ranks  transport    step ms     p99 ms   floor ms  speed-up"]
    first_ms: dict[tuple[int, int], float] = {}
    for row in rows:
        speed_up = first_ms.setdefault(shape(row), row["step_ms"]) / row["step_ms"]
        lines.append(
            f"{row['batch']:5} {row['context']:9} {row['ranks']:6}  {row['transport']:9} "
            f"{row['step_ms']:10.3f} {row['p99_ms']:10.3f} {row['floor_ms']:10.3f} {speed_up:9.2f}"
        )
    return "\n".join(lines)


def main(joined_file: Path, run_files: list[Path]) -> None:
    joined = join([json.loads(file.read_text(encoding="utf-8")) for file in run_files])
    unfinished = joined_file.with_suffix(".tmp")
    unfinished.write_text(json.dumps(joined, indent=2) + "\n")
    unfinished.replace(joined_file)
    print(table(joined["rows"]))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), [Path(argument) for argument in sys.argv[2:]])
