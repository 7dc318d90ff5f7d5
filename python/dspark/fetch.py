"""Download into the Hugging Face cache what a run of dspark needs, and no more."""

import argparse
import json
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors import safe_open

# Configs, indexes and tokenizers. A tokenizer's code is only fetched: target.trust_remote_code allows it to run.
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt", "*.py"]
_WEIGHTS = ["*.safetensors"]
_EMBEDDING, _LM_HEAD = "embed_tokens.weight", "lm_head.weight"


def download(model: str, patterns: list[str]) -> Path:
    """A folder is taken as it is."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    repo, _, revision = model.partition("@")
    return Path(snapshot_download(repo, revision=revision or None, allow_patterns=patterns, ignore_patterns="*/*"))


def borrowed_shards(drafter: Path, target: Path) -> list[str]:
    """The target's files that hold a matrix which the drafter lacks."""
    own = []
    for path in drafter.glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            own += file.keys()
    lacking = {matrix for matrix in (_EMBEDDING, _LM_HEAD) if not any(name.endswith(matrix) for name in own)}
    if not (index := target / "model.safetensors.index.json").exists():
        return _WEIGHTS if lacking else []
    shards: dict[str, str] = json.loads(index.read_bytes())["weight_map"]
    if _LM_HEAD in lacking and not any(name.endswith(_LM_HEAD) for name in shards):
        lacking.add(_EMBEDDING)  # They are tied.
    return sorted({shard for name, shard in shards.items() if name.endswith(tuple(lacking))})


def fetch(command: str, target: str, drafters: list[str]) -> None:
    # A drafter beside a mask_embedding.pt is refused, so that must not be left behind.
    folders = [download(drafter, ["*.json", "mask_embedding.pt", *_WEIGHTS]) for drafter in drafters]
    small = download(target, _SMALL_FILES)
    shards = _WEIGHTS if command == "generate" else [name for each in folders for name in borrowed_shards(each, small)]
    print(*folders, download(target, _SMALL_FILES + shards), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="dspark-fetch",
        description=__doc__,
        epilog="Example: dspark-fetch generate --target HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_abbrev=False,
    )
    parser.add_argument(
        "command",
        choices=["generate", "replay", "serve"],
        help="generate needs the whole target; the others, only the shards that the drafter borrows from",
    )
    parser.add_argument(
        "--target", required=True, metavar="MODEL", help="a repo id, perhaps with @REVISION, or a folder"
    )
    parser.add_argument("--drafter", action="append", default=[], metavar="MODEL", help="likewise; may be repeated")
    arguments = parser.parse_args()
    if arguments.command != "generate" and not arguments.drafter:
        parser.error(f"{arguments.command} needs --drafter")
    try:
        fetch(arguments.command, arguments.target, arguments.drafter)
    except (OSError, ValueError) as error:
        parser.exit(2, f"dspark-fetch: {error}\n")
