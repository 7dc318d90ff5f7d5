#!/usr/bin/env python3
"""Run clang-tidy on the C++ and CUDA files of a build, one process per core.

tidy.py BUILD_FOLDER [FILE]...

A file that passed is parsed again only when it, a header of ours that it includes, its flags or the checks change.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from check_layers import reachable

TIDY = "clang-tidy-22"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "dspark", "clang-tidy")


def clang_flags(file: Path, command: str) -> list[str]:
    """Clang can read neither nvcc's options nor GCC's precompiled headers, so only these flags are kept."""
    compiler, *words = shlex.split(re.sub(r"-isystem[ =]", "-isystem", command))
    kept = ["-std=c++20", *(word for word in words if word.startswith(("-I", "-D", "-isystem", "-fopenmp")))]
    if file.suffix != ".cu":
        return kept
    toolkit = Path(compiler).resolve().parents[1]
    language = ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version"]
    return [*language, *kept, f"-isystem{toolkit}/include/cccl", f"-isystem{CACHE}"]


def receipt(file: Path, flags: list[str], version: bytes) -> Path:
    """A file that exists if these very inputs have passed."""
    digest = hashlib.sha256(version + f"{file} {flags}".replace(str(Path.cwd()), "").encode())
    for source in [Path(".clang-tidy"), *reachable(file)]:
        digest.update(source.read_bytes())
    return CACHE / digest.hexdigest()


def main(build: Path, names: list[str]) -> int:
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cc", "*.cu"]
    files = [Path(name) for name in names or subprocess.check_output(listing, text=True).splitlines()]
    version = subprocess.check_output([TIDY, "--version"])
    CACHE.mkdir(parents=True, exist_ok=True)
    # Clang's CUDA wrapper includes this header, which CUDA 13 no longer has.
    (CACHE / "texture_fetch_functions.h").touch()

    def passes(file: Path) -> bool:
        # What this build leaves out, such as the stand-ins for CUDA, takes the flags of a file that sees every layer.
        flags = clang_flags(file, commands.get(file.resolve(), commands[Path("launch/main.cc").resolve()]))
        passed = receipt(file, flags, version)
        if passed.exists():
            return True
        run = subprocess.run([TIDY, "--quiet", file, "--", *flags], capture_output=True, text=True, check=False)
        if run.returncode == 0:
            passed.touch()
        else:
            print(run.stdout + run.stderr, flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(passes, files)).count(False)


if __name__ == "__main__":
    failures = main(Path(sys.argv[1]), sys.argv[2:])
    sys.exit(f"clang-tidy found faults in {failures} files" if failures else None)
