"""What drafting in process and drafting remotely share: vLLM's call, in dspark's terms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.spec_decode.speculator import DraftModelSpeculator


@dataclass
class TargetPass:
    """A verified pass. The tensors are on the device, with a value for each request, and mean what `step`'s do."""

    batch: InputBatch
    taps: list[torch.Tensor]
    row_starts: torch.Tensor
    rejected: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    anchors: torch.Tensor | None
    temperatures: torch.Tensor | None
    seeds: torch.Tensor | None


class Speculator(DraftModelSpeculator):
    """The runner loads a model, and gives a cache, only to this base class."""

    def __init__(self, config: VllmConfig, device: torch.device, options: dict[str, Any]) -> None:
        super().__init__(config, device)
        self.options = options
        self.use_acceptance_estimator = False
        # By request slot, as the verifier's `draft_logits` are.
        self.tokens = torch.zeros_like(self.draft_tokens)
        self.confidence = torch.zeros_like(self.draft_token_confidence_probs)

    @abstractmethod
    def draft(self, target: TargetPass) -> None:
        """Take in the pass and, if it has anchors, fill its requests' rows of `tokens`, `confidence` and the logits."""

    def times_dummy_runs(self) -> bool:
        """Whether a dummy run takes a round's time, which adaptive verification weighs against the target's."""
        return False

    def draft_logits_spec(self, config: VllmConfig) -> tuple[torch.dtype, float]:
        # Rounded, they would not be what the drafts were drawn from.
        return torch.float32, 0.0

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """The drafter has graphs of its own."""

    def capture(self) -> None:
        """The drafter has graphs of its own."""

    def propose(
        self,
        input_batch: InputBatch,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: torch.Tensor,
        aux_hidden_states: list[torch.Tensor],
        num_sampled: torch.Tensor,
        num_rejected: torch.Tensor,
        last_sampled: torch.Tensor,
        next_prefill_tokens: torch.Tensor,
        temperature: torch.Tensor,
        seeds: torch.Tensor,
        dummy_run: bool = False,
        num_speculative_tokens: int | None = None,
        **unused: Any,
    ) -> torch.Tensor:
        count, slots = input_batch.num_reqs, input_batch.idx_mapping
        if dummy_run and not self.times_dummy_runs():
            return self.draft_tokens[:count]
        row_starts = input_batch.query_start_loc[: count + 1]
        drafts, samples = num_speculative_tokens != 0, self.draft_logits is not None
        self.draft(
            TargetPass(
                batch=input_batch,
                taps=[tap[: input_batch.num_tokens] for tap in aux_hidden_states],
                row_starts=row_starts,
                rejected=num_rejected,
                # At a negative position a request stores nothing, and with a negative slot it writes nothing.
                positions=torch.full_like(slots, -1) if dummy_run else input_batch.positions[row_starts[:-1]],
                slots=torch.full_like(slots, -1) if dummy_run else slots,
                # An unfinished prompt has sampled nothing.
                anchors=torch.where(num_sampled > 0, last_sampled[slots, 0], -1) if drafts else None,
                temperatures=temperature[slots] if samples else None,
                seeds=seeds[slots] if samples else None,
            )
        )
        if self.enable_adaptive_verification:
            self.draft_token_confidence_probs[:count] = self.confidence[slots]
        return self.tokens[slots]
