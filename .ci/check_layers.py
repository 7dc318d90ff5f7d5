"""Check that each folder includes only those below it, and that model/ knows nothing of CUDA, NCCL or MPI.

check_layers.py FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A folder that is not listed belongs to the nearest listed one that holds it.
LAYERS = """
    include/dspark
    base
    kernels kernels/ops kernels/cpu kernels/cuda/common kernels/cuda/hopper kernels/cuda
    collectives
    model/checkpoint model/weights model/layers model/drafter model/target
    runtime/engine runtime/settings runtime/drafter runtime/target runtime/service
    commands/experiment commands/text commands/schedule commands/results commands/reports commands/captures
    commands/sweep commands/replay commands/generate commands/serve commands/bench commands/plan commands/doctor
    launch/watchdog launch
    python examples tests
""".split()  # noqa: SIM905
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
DEVICE_HEADER = re.compile(r"cuda|cublas|cub/|thrust/|cooperative_groups|nvtx|nccl|mpi\.h")


def includes(file: Path, opening: str) -> list[str]:
    return [name for bracket, name in INCLUDE.findall(file.read_text(encoding="utf-8")) if bracket == opening]


def headers(file: Path) -> list[Path]:
    """The project's headers that the file includes itself."""
    places = (Path(folder, name) for name in includes(file, '"') for folder in (".", "include", file.parent))
    return [header for header in places if header.exists()]


def reachable(file: Path) -> list[Path]:
    """The file, and the project's headers that it includes, directly or not."""
    files = [file]
    for current in files:
        files.extend(header for header in headers(current) if header not in files)
    return files


def layer_of(file: Path) -> str:
    for folder in map(str, file.parents):
        if folder in LAYERS:
            return folder
    sys.exit(f"{file}: its folder has no place among the LAYERS of {__file__}")


def violations(file: Path) -> Iterator[str]:
    layer = layer_of(file)
    for header in headers(file):
        if LAYERS.index(layer_of(header)) > LAYERS.index(layer):
            yield f"{file}: includes {header}, but {layer_of(header)}/ lies above {layer}/"
    if layer.startswith("model/"):
        for source in reachable(file):
            for name in filter(DEVICE_HEADER.match, includes(source, "<")):
                yield f"{file}: sees <{name}> through {source}, but model/ may not use CUDA, NCCL or MPI"


if __name__ == "__main__":
    found = [message for argument in sys.argv[1:] for message in violations(Path(argument))]
    sys.exit("\n".join(found) or None)
