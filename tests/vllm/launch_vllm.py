"""One vLLM engine, which answers each line of JSON on its input with a line that begins with ANSWER.

launch_vllm.py OPTIONS_JSON, or launch_vllm.py serve FLAG...
"""

import json
import os
import sys

from vllm.platforms.cpu import CpuPlatform
from vllm.triton_utils import tl, tldevice

ANSWER = "answer: "
COUNTERS = ["spec_decode_num_drafts", "spec_decode_num_accepted_tokens", "num_preemptions", "prefix_cache_hits"]


def keep_asynchronous_scheduling(config, update=CpuPlatform.check_and_update_config):
    """The CPU platform turns it off, but a GPU has it on. Every process of the engine imports this file."""
    update(config)
    config.scheduler_config.async_scheduling = True


CpuPlatform.check_and_update_config = staticmethod(keep_asynchronous_scheduling)

# Triton's interpreter has no libdevice, and vLLM needs this one function of it after a rejected draft.
if os.environ.get("TRITON_INTERPRET") == "1":
    tldevice.log1p = lambda x: tl.log(1 + x)


def answer_lines(options):
    import vllm

    llm = vllm.LLM(**options, disable_log_stats=False)
    assert llm.llm_engine.vllm_config.scheduler_config.async_scheduling
    before = dict.fromkeys(COUNTERS, 0)
    for line in sys.stdin:
        asked = json.loads(line)
        prompts = [{"prompt_token_ids": tokens} for tokens in asked.pop("prompts")]
        outputs = llm.generate(prompts, vllm.SamplingParams(**asked, ignore_eos=True), use_tqdm=False)
        values = {metric.name: getattr(metric, "value", 0) for metric in llm.get_metrics()}
        now = {name: values.get(f"vllm:{name}", 0) for name in COUNTERS}
        answer = {name: now[name] - before[name] for name in COUNTERS}
        print(
            ANSWER + json.dumps({"texts": [list(each.outputs[0].token_ids) for each in outputs], **answer}), flush=True
        )
        before = now


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        from vllm.entrypoints.cli.main import main

        main()
    else:
        answer_lines(json.loads(sys.argv[1]))
