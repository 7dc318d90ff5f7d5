"""Write the index by which `dspark replay` knows which tokens of vLLM's or speculators' captures the target wrote."""

# It imports nothing of dspark, so that it also runs as a script where the captures are made and nothing is built.

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from safetensors import SafetensorError, safe_open


class Tokens(NamedTuple):
    stored: list[int]
    unpadded: list[int]


Item = TypeVar("Item")
Line = dict[str, Any]

MAX_GROUP_BYTES = 256


class Source(NamedTuple):
    """What captures were made from. Each of its entries, a prompt or a row, has a name for messages."""

    describe: Callable[[str, Tokens], tuple[str, Line]]
    """From a capture's name and tokens to its entry, and its line but for the id. A ValueError if it has none."""
    expected: Counter[str]
    """How many captures an entry must have. One that is not listed may have one or none."""


def tokens_of(path: Path) -> Tokens | None:
    """None for a file of other tensors, which `replay` passes over too."""
    with safe_open(path, framework="numpy") as file:
        names = file.keys()
        if {"hidden_states", "token_ids"}.isdisjoint(names):
            return None
        tokens = file.get_tensor("token_ids")
        mask = file.get_tensor("attention_mask") if "attention_mask" in names else None
    if tokens.ndim != 1:
        raise ValueError(f"token_ids has shape {list(tokens.shape)}, but must be [tokens]")
    if mask is not None and mask.shape != tokens.shape:
        raise ValueError(f"attention_mask has shape {list(mask.shape)}, but token_ids {list(tokens.shape)}")
    return Tokens(tokens.tolist(), (tokens if mask is None else tokens[mask != 0]).tolist())


def without_repeats(members: list[tuple[str, Any]]) -> Line:
    line: Line = {}
    for key, value in members:
        if key in line:
            raise ValueError(f"the key {key!r} is repeated")
        line[key] = value
    return line


def json_lines(path: Path, read: Callable[[Any], Item]) -> Iterator[Item]:
    """What `read` makes of each line's value. Any ValueError gets the file and the line."""
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                # Files that were joined have a byte-order mark each.
                if text := line.decode("utf-8-sig").rstrip():
                    yield read(json.loads(text, object_pairs_hook=without_repeats))
            except json.JSONDecodeError as error:
                raise ValueError(f"{path}:{number}: {error.msg} at column {error.colno}") from None
            except RecursionError:
                raise ValueError(f"{path}:{number}: it is nested too deeply") from None
            except ValueError as error:
                raise ValueError(f"{path}:{number}: {error}") from None


def read_dataset(folder: Path) -> Any:
    """What `datasets` saved. That library would need PyTorch to open speculators' dataset, and Arrow only maps it."""
    import pyarrow as pa  # Nothing else here needs it, nor does dspark-capture.

    try:
        files = json.loads((folder / "state.json").read_text(encoding="utf-8-sig"))["_data_files"]
        tables = [pa.ipc.open_stream(pa.memory_map(str(folder / file["filename"]))).read_all() for file in files]
        return pa.concat_tables(tables).select(["input_ids", "loss_mask"])
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"{folder} is not a whole dataset with input_ids and loss_mask: {error}") from None


def by_dataset(folder: Path) -> Source:
    """speculators names a capture after its row. The tokens are compared, since another dataset has such rows too."""
    rows = read_dataset(folder)

    def describe(name: str, tokens: Tokens) -> tuple[str, Line]:
        number = re.fullmatch(r"hs_([0-9]+)", name)
        if not number or int(number[1]) >= len(rows):
            raise ValueError(f"its name is not hs_N for one of the {len(rows)} rows of {folder}")
        (row,) = rows.slice(int(number[1]), 1).to_pylist()
        if row["input_ids"] not in (tokens.stored, tokens.unpadded):
            raise ValueError(f"its tokens are not those of row {number[1]} of {folder}; is that another dataset?")
        return f"row {int(number[1])} of {folder}", {"loss_mask": [int(value) for value in row["loss_mask"]]}

    return Source(describe, Counter())


def group_of(prompt: Line) -> str | int | None:
    group = prompt.get("group")
    if group is None:
        if misspelt := [key for key in prompt if key != "group" and get_close_matches(key.lower(), ["group"], 1, 0.8)]:
            raise ValueError(f"there is no key {misspelt[0]!r}; did you mean group?")
        return None
    if isinstance(group, float) and group.is_integer():
        group = int(group)
    if isinstance(group, bool) or not isinstance(group, str | int) or len(str(group).encode()) > MAX_GROUP_BYTES:
        raise ValueError(f"group must be a whole number, or a text of up to {MAX_GROUP_BYTES} bytes")
    return group


def read_prompt(prompt: Any) -> tuple[tuple[int, ...], Line]:
    """A prompt's tokens, and the line of a capture that continues them."""
    try:
        tokens = [float(token) for token in prompt["token_ids"]] if isinstance(prompt["token_ids"], list) else []
    except (KeyError, TypeError, ValueError, OverflowError):
        tokens = []
    if not tokens or not all(token.is_integer() for token in tokens):
        raise ValueError(
            'expected {"token_ids": [1, 2, ...]}: the prompt as the target read it, '
            "which vLLM returns as prompt_token_ids"
        )
    line: Line = {"prompt_tokens": len(tokens)}
    if (group := group_of(prompt)) is not None:
        line["group"] = group
    return tuple(map(int, tokens)), line


def by_prompts(path: Path) -> Source:
    """vLLM chooses the names, so a capture belongs to the longest prompt that it starts with."""
    entries: dict[tuple[int, ...], tuple[str, Line]] = {}
    expected: Counter[str] = Counter()
    for number, (tokens, line) in enumerate(json_lines(path, read_prompt), start=1):
        entry, first = entries.setdefault(tokens, (f"prompt {number} of {path}", line))
        if first != line:
            groups = f"{first.get('group')!r} and {line.get('group')!r}"
            raise ValueError(f"{path}: one prompt is in the groups {groups}, and its captures cannot be told apart")
        expected[entry] += 1
    # A capture is compared only where a prompt could end.
    ends = {(len(tokens), tokens[-1]) for tokens in entries}

    def describe(_name: str, capture: Tokens) -> tuple[str, Line]:
        tokens = capture.unpadded
        for length in range(len(tokens), 0, -1):
            if (length, tokens[length - 1]) in ends and (found := entries.get(tuple(tokens[:length]))):
                return found
        raise ValueError(f"it starts with none of the prompts in {path}; do they include the chat template's tokens?")

    return Source(describe, expected)


def check_counts(captures: dict[str, list[str]], expected: Counter[str], skip_bad: bool) -> None:
    """vLLM's names are random, so a second run adds its captures to the first's, and a run that was cut lacks some."""
    for entry, names in captures.items():
        if len(names) > (most := expected.get(entry, 1)):
            raise ValueError(
                f"{entry} has {len(names)} captures, such as {names[0]} and {names[-1]}, but should have {most}; "
                "keep only one run's in the folder, and list a prompt once for each of its samples"
            )
    if missing := expected - Counter({entry: len(names) for entry, names in captures.items()}):
        problem = f"{missing.total()} of {expected.total()} captures are missing, such as that of {next(iter(missing))}"
        if not skip_bad:
            raise ValueError(f"{problem} (--skip-bad goes on without them)")
        print(problem, file=sys.stderr)


def index_lines(folder: Path, source: Source, skip_bad: bool) -> Iterator[Line]:
    found = skipped = 0
    has_output = False
    captures: defaultdict[str, list[str]] = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if path.suffix != ".safetensors" or path.name.startswith(".") or path.is_dir():
            continue
        try:
            if (tokens := tokens_of(path)) is None:
                continue
            entry, line = source.describe(path.stem, tokens)
        except (ValueError, OSError, SafetensorError) as error:
            if not skip_bad:
                raise ValueError(f"{path}: {error} (--skip-bad leaves such captures out)") from None
            print(f"skipping {path}: {error}", file=sys.stderr)
            skipped += 1
            continue
        found += 1
        captures[entry].append(path.name)
        has_output |= line.get("prompt_tokens") != len(tokens.unpadded)
        yield {"id": path.stem, **line}
    if not found:
        raise ValueError(f"{folder} holds no {'good ' if skipped else ''}captures, which are *.safetensors files")
    if not has_output:
        raise ValueError(f"the captures in {folder} end with their prompts; set vLLM's include_output_tokens")
    check_counts(captures, source.expected, skip_bad)
    print(f"{found} captures indexed, {skipped} skipped", file=sys.stderr)


def run(arguments: argparse.Namespace) -> None:
    output: Path = arguments.output
    if output.exists() and not arguments.overwrite:
        raise ValueError(f"{output} exists; pass --overwrite, or choose another file")
    if output.exists() and arguments.prompts and output.samefile(arguments.prompts):
        raise ValueError(f"{output} holds the prompts; choose another file")
    source = by_dataset(arguments.dataset) if arguments.dataset else by_prompts(arguments.prompts)
    # Only a whole index gets its name.
    partial = output.with_name(f".{output.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            for line in index_lines(arguments.captures, source, arguments.skip_bad):
                print(json.dumps(line, separators=(",", ":")), file=file)
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="dspark-index",
        description=__doc__,
        epilog="Example: dspark-index captures --prompts prompts.jsonl --output index.jsonl",
        allow_abbrev=False,
    )
    parser.add_argument("captures", type=Path, help="the folder of *.safetensors")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--dataset", type=Path, metavar="DIR", help="speculators' Arrow dataset, with its loss masks")
    source.add_argument("--prompts", type=Path, metavar="FILE", help='JSON Lines of {"token_ids": ..., "group": ...}')
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="the index, for replay.index")
    parser.add_argument("--overwrite", action="store_true", help="replace an index that exists")
    parser.add_argument(
        "--skip-bad", action="store_true", help="leave out captures that are damaged, unmatched or missing"
    )
    try:
        run(parser.parse_args())
    except (ValueError, OSError) as error:
        parser.exit(2, f"dspark-index: {error}\n")


if __name__ == "__main__":
    main()
