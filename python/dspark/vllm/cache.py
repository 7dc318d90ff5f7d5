"""The drafter's cache as layers of vLLM's, which then budgets, pages, shares and evicts its rows with the target's."""

from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention.backend import AttentionBackend, AttentionCGSupport, AttentionMetadataBuilder, MultipleOf
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayerConfig

import dspark


class _NoMetadata(AttentionMetadataBuilder):
    """The drafter plans its own passes, outside the target's graphs, so it must not rule those out."""

    _cudagraph_support = AttentionCGSupport.ALWAYS

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # Abstract in the base, though it has a body.
        super().__init__(*args, **kwargs)

    def build(self, *args: Any, **kwargs: Any) -> None:
        return None


class _Backend(AttentionBackend):
    @staticmethod
    def get_name() -> str:
        return "DSPARK"

    @staticmethod
    def get_impl_cls() -> Any:
        raise NotImplementedError("dspark attends by itself")

    @staticmethod
    def get_builder_cls() -> type[_NoMetadata]:
        return _NoMetadata

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[MultipleOf]:
        return [MultipleOf(dspark.PAGE_TOKENS)]


class CacheLayer(torch.nn.Module, AttentionLayerBase):
    """Without a `layer`, it holds nothing, and only has vLLM choose blocks of whole pages."""

    def __init__(self, config: VllmConfig, index: int, layer: dspark.CacheLayer | None) -> None:
        super().__init__()
        self.layer = layer
        # vLLM orders layers by the number in their names.
        self.layer_name = f"dspark.layers.{config.model_config.get_total_num_hidden_layers() + index}"
        self.kv_cache = torch.tensor([])
        config.compilation_config.static_forward_context[self.layer_name] = self

    def get_attn_backend(self) -> type[AttentionBackend]:
        return _Backend

    def get_kv_cache_config(self, config: VllmConfig) -> KVCacheLayerConfig | None:
        if self.layer is None:
            return None
        spec = AttentionSpec(
            block_size=config.cache_config.block_size,
            num_kv_heads=self.layer.heads,
            head_size=self.layer.row_bytes,
            head_size_v=0,
            dtype=torch.uint8,
        )
        if self.layer.window is None:
            return FullAttentionManager.layer_config(spec)
        # vLLM's window counts the token that attends.
        return SlidingWindowManager.layer_config(spec, sliding_window=self.layer.window + 1)
