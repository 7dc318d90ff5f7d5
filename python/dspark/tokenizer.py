"""A target's tokenizer for the dspark command.

It reads [operation, argument] and writes {"value"} or {"error"}, as JSON Lines.
"""

import argparse
import functools
import json
import os
import signal
import sys
from typing import Any


@functools.cache
def load(folder: str, trust_remote_code: bool) -> Any:
    # transformers then leaves out PyTorch, which would take seconds to import.
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code, local_files_only=True)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise ValueError(f"the tokenizer in {folder} is code; to run it, set target.trust_remote_code") from None


def answer(tokenizer: Any, operation: str, argument: Any) -> Any:
    match operation:
        case "encode":
            return tokenizer.encode(argument)
        case "encode_chat":
            return tokenizer.apply_chat_template(argument, add_generation_prompt=True, return_dict=False)
        case "has_chat_template":
            return bool(tokenizer.chat_template)
        case "decode":
            return tokenizer.decode(argument, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    raise ValueError(f"dspark-tokenizer cannot {operation}; it is of another version than dspark")


def main() -> None:
    parser = argparse.ArgumentParser(prog="dspark-tokenizer", description=__doc__, allow_abbrev=False)
    parser.add_argument("folder")
    parser.add_argument("--trust-remote-code", action="store_true")
    arguments = parser.parse_args()
    # What a tokenizer prints must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # An interrupted dspark still saves its results, and ends this program by closing its input.
    for interruption in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(interruption, signal.SIG_IGN)
    for line in sys.stdin:
        try:
            reply = {"value": answer(load(arguments.folder, arguments.trust_remote_code), *json.loads(line))}
        except Exception as error:  # A chat template may raise anything.
            reply = {"error": str(error) or repr(error)}
        print(json.dumps(reply), file=answers, flush=True)
