"""Drafts for vLLM, in its own workers or from `dspark serve`.

    vllm serve TARGET --worker-cls dspark.vllm.Worker \\
        --speculative-config '{"method": "dspark", "model": "DRAFTER", "num_speculative_tokens": 7}'

docs/vllm.md has the options.
"""

import vllm

TESTED_VERSIONS = ("0.36.0",)

# The classes that the plug-in derives from are private to vLLM, so even importing them is safe only for these.
if vllm.__version__.partition("+")[0] not in TESTED_VERSIONS:
    raise RuntimeError(
        f"dspark has been tested with vLLM {', '.join(TESTED_VERSIONS)}, but this is {vllm.__version__}; "
        f"install vllm=={TESTED_VERSIONS[-1]}"
    )

from dspark.vllm.worker import Worker  # noqa: E402

__all__ = ["Worker"]
