"""A shard of the drafter in each of vLLM's workers. It reads no value of the device."""

from pathlib import Path
from typing import Any

import torch
from vllm.config import ModelConfig
from vllm.distributed import get_tp_group
from vllm.model_executor.model_loader.weight_utils import download_weights_from_hf

import dspark
from dspark.vllm.borrowing import loans
from dspark.vllm.cache import CacheLayer
from dspark.vllm.checks import check_drafter
from dspark.vllm.speculator import Speculator, TargetPass


class LocalSpeculator(Speculator):
    def load_draft_model(self, target_model: torch.nn.Module, target_attn_layer_names: set[str]) -> torch.nn.Module:
        folder, group = self._folder_of(self.draft_model_config), get_tp_group()
        settings: dict[str, Any] = {
            "device": self.device.type,
            "gpu": self.device.index,
            "tokens": self.num_speculative_steps,
            "sampling": "sampled" if self.use_draft_logits else "greedy",
            "max_batch": self.max_num_reqs,
            "cache_tokens": dspark.PAGE_TOKENS,
        }
        if decided := sorted(settings.keys() & self.options.keys()):
            raise dspark.InputError(f"vLLM's own options decide dspark's {', '.join(decided)}; leave them out")
        self.drafter = dspark.Drafter(
            folder,
            target=self._folder_of(self.vllm_config.model_config),
            ranks=dspark.Ranks.of(group.cpu_group) if group.world_size > 1 else None,
            **loans(target_model, folder, quantises_head=self.options.get("weights", "bf16") != "bf16"),
            **settings,
            **self.options,
        )
        check_drafter(self.drafter, self.vllm_config)
        if self.drafter.block_rows > self.vllm_config.num_lookahead_tokens:
            raise dspark.InputError(
                "vLLM has no slots for the drafter's last row; is sample_from_anchor in its config?"
            )
        self.pool: tuple[int, torch.Size] | None = None
        return torch.nn.ModuleList(
            CacheLayer(self.vllm_config, index, layer) for index, layer in enumerate(self.drafter.cache_layers())
        )

    def _folder_of(self, model: ModelConfig) -> Path:
        if Path(model.model).is_dir():
            return Path(model.model)
        cache = self.vllm_config.load_config.download_dir
        return Path(download_weights_from_hf(model.model, cache, ["*.safetensors"], model.revision))

    def times_dummy_runs(self) -> bool:
        return self.enable_adaptive_verification and self.pool is not None

    def _bind_pool(self) -> list[int]:
        groups = self.kv_cache_config.kv_cache_groups
        group_of = {name: index for index, group in enumerate(groups) for name in group.layer_names}
        tables = sorted({group_of[layer.layer_name] for layer in self.model})
        self.drafter.bind_cache(
            [layer.kv_cache for layer in self.model], [tables.index(group_of[layer.layer_name]) for layer in self.model]
        )
        return tables

    def draft(self, target: TargetPass) -> None:
        # It is bound only now, and again if it changes: vLLM measures memory with other pools first.
        if (pool := (self.model[0].kv_cache.data_ptr(), self.model[0].kv_cache.shape)) != self.pool:
            self.pool, self.tables = pool, self._bind_pool()
        self.drafter.step(
            target.taps,
            row_starts=target.row_starts,
            rejected=target.rejected,
            positions=target.positions,
            anchors=target.anchors,
            block_tables=[self.block_tables.input_block_tables[table] for table in self.tables],
            temperatures=target.temperatures,
            seeds=target.seeds,
            tokens=self.tokens,
            confidence=self.confidence,
            logits=None if self.draft_logits is None else self.draft_logits.values,
            output_rows=target.slots,
        )

    def reload(self, path: str) -> None:
        self.drafter.reload(path)

    def shutdown(self) -> None:
        super().shutdown()
        # While the ranks can still reach each other.
        self.__dict__.pop("drafter", None)
