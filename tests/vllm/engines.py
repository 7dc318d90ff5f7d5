"""vLLM on a CPU, offline or behind `vllm serve`, and `dspark serve`: each a process that a test starts and ends."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from launch_vllm import ANSWER, COUNTERS

LAUNCH = [sys.executable, Path(__file__).with_name("launch_vllm.py")]
PROGRAM = os.environ.get("DSPARK", Path(__file__).parents[2] / "build/release/bin/dspark")
DRAFTER = Path(__file__).parents[2] / "demo/smollm2"
# The prompts are longer than a pass, so they are chunked. Triton's interpreter has no bf16.
COMMON = {
    "dtype": "float32",
    "enforce_eager": True,
    "max_model_len": 192,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 96,
    "block_size": 64,
    "kv_cache_memory_bytes": 1 << 28,
}


def drafting(options=None, **speculative):
    return {
        "worker_cls": "dspark.vllm.Worker",
        "speculative_config": {"method": "dspark", "model": str(DRAFTER), "num_speculative_tokens": 7} | speculative,
        "additional_config": {"dspark": options or {}},
    }


@contextlib.contextmanager
def process_group(command, **pipes):
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def offline(model, **options):
    """Gives a function from prompts and sampling parameters to their texts and what the counters gained."""
    command = [*LAUNCH, json.dumps({"model": str(model)} | COMMON | options)]
    with process_group(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def generate(prompts, **sampling):
            print(json.dumps({"prompts": prompts, **sampling}), file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith(ANSWER):
                    return json.loads(line.removeprefix(ANSWER))
                print(line, end="")
            raise AssertionError("the engine has ended")

        yield generate


def fetch(url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


def metric(url, name):
    return sum(map(float, re.findall(rf"^{name}(?:_total\S*)? (\S+)$", fetch(f"{url}/metrics"), re.MULTILINE)))


def wait_until(condition, process):
    while True:
        assert process.poll() is None
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.1)


@contextlib.contextmanager
def served(model, **options):
    """As `offline`. The tests have a network namespace to themselves, so the port is free."""
    url, flags = "http://127.0.0.1:8000", ["--host=127.0.0.1"]
    for key, value in (COMMON | options).items():
        flag = "--" + key.replace("_", "-")
        flags += [flag] if value is True else [flag, value if isinstance(value, str) else json.dumps(value)]
    with process_group([*LAUNCH, "serve", model, *flags]) as process:
        wait_until(lambda: fetch(f"{url}/health") == "", process)

        def generate(prompts, **sampling):
            before = {name: metric(url, f"vllm:{name}") for name in COUNTERS}
            body = {"prompt": prompts, "ignore_eos": True, "return_token_ids": True, **sampling}
            choices = json.loads(fetch(f"{url}/v1/completions", body))["choices"]
            gained = {name: metric(url, f"vllm:{name}") - before[name] for name in COUNTERS}
            return {"texts": [choice["token_ids"] for choice in choices], **gained}

        yield generate


SERVICE, SERVICE_METRICS = "127.0.0.1:7700", "http://127.0.0.1:7701"


@contextlib.contextmanager
def service(*settings):
    settings = ["runtime.device=cpu", "runtime.cache_tokens=4096", "serve.metrics=127.0.0.1:7701", *settings]
    with process_group([PROGRAM, "serve", DRAFTER / "experiment.yaml", *(f"--set={s}" for s in settings)]) as process:
        wait_until(lambda: fetch(f"{SERVICE_METRICS}/health"), process)
        yield process
