"""What is refused at the start, since it would otherwise only lower the acceptance."""

from typing import Any

from vllm import envs
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.worker.gpu.spec_decode.eagle.eagle3_utils import get_eagle3_aux_layers_from_config

import dspark

_OWN_SPECULATORS_KEYS = (
    "dspark_draft_topk",
    "draft_lm_head_quantization",
    "kv_cache_dtype",
    "prefill_context_kv_only",
    "use_local_argmax_reduction",
)


def _refuse_if(condition: Any, what: str) -> None:
    if condition:
        raise dspark.InputError(f"dspark cannot draft {what}")


def check_setup(config: VllmConfig, is_remote: bool) -> None:
    speculative, parallel, cache = config.speculative_config, config.parallel_config, config.cache_config
    _refuse_if(
        speculative is None or speculative.method not in ("dspark", "dflash"),
        'without a --speculative-config whose "method" is "dspark" or "dflash"',
    )
    _refuse_if(not (current_platform.is_cuda() or current_platform.is_cpu()), f"on {current_platform.device_name}")
    _refuse_if(parallel.pipeline_parallel_size > 1, "under pipeline parallelism")
    _refuse_if(
        parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1,
        "under context parallelism",
    )
    _refuse_if(config.watermark_config is not None, "with a watermark")
    _refuse_if(
        config.kv_transfer_config is not None and not is_remote,
        "in process beside a KV connector, which would not carry the drafter's rows; use a remote drafter",
    )
    _refuse_if(
        cache.user_specified_block_size and cache.block_size % dspark.PAGE_TOKENS != 0,
        f"with --block-size {cache.block_size}; leave it out, or give a multiple of {dspark.PAGE_TOKENS}",
    )
    for key in _OWN_SPECULATORS_KEYS:
        _refuse_if(getattr(speculative, key), f'with "{key}", which is for vLLM\'s own drafter; remove it')


def check_drafter(drafter: dspark.Drafter, config: VllmConfig) -> None:
    """Refuse a drafter that needs other taps than vLLM gives, or that gives other drafts than vLLM takes."""
    model, speculative = config.model_config, config.speculative_config
    has_two_streams = getattr(model.hf_text_config, "attn_res_block_size", None) is not None
    tap_kind = "attn_res" if has_two_streams and envs.VLLM_KIMI_K3_AUX_ATTN_RES_STREAM else "prefix"
    # vLLM counts the embedding as layer 0.
    tap_layers = [layer - 1 for layer in get_eagle3_aux_layers_from_config(speculative) or ()]
    for what, needed, given in [
        ("the hidden size", drafter.tap_width, model.get_hidden_size()),
        ("the vocabulary", drafter.vocabulary, model.get_vocab_size()),
        ("the tapped layers", drafter.tap_layers, tap_layers),
        ("the kind of tap, which VLLM_KIMI_K3_AUX_ATTN_RES_STREAM chooses,", drafter.tap_kind, tap_kind),
        ("num_speculative_tokens", drafter.tokens, speculative.num_speculative_tokens),
    ]:
        _refuse_if(needed != given, f"for this target: {what} must be {needed}, but is {given}")
    _refuse_if(
        speculative.enable_adaptive_verification and not drafter.has_confidence,
        "for adaptive verification with a drafter that has no confidence head",
    )
