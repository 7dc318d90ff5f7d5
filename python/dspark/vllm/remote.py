"""Drafts from `dspark serve`. The first worker talks to it, and tells the others."""

import hashlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from vllm.distributed import get_tp_group
from vllm.logger import init_logger
from vllm.v1.core.sched.output import NewRequestData

import dspark
from dspark.vllm.cache import CacheLayer
from dspark.vllm.checks import check_drafter
from dspark.vllm.service_client import Rows, ServiceClient
from dspark.vllm.speculator import Speculator, TargetPass

_OPTIONS = {"connect", "address_file", "secret_file", "timeout_s"}


class _Drafts(NamedTuple):
    """Of a batch. A request without drafts has token 0 for certain."""

    tokens: npt.NDArray[np.int64]
    confidence: npt.NDArray[np.float32]
    # The logits that are not minus infinity, and the request, the draft and the token of each.
    logits: npt.NDArray[np.float32]
    places: npt.NDArray[np.int64]


def _salt_of(request: NewRequestData) -> int:
    """What its taps depend on beside its tokens."""
    adapter = request.lora_request and request.lora_request.lora_int_id
    inputs = (
        [item.identifier for item in request.mm_features],
        None if request.prompt_embeds is None else request.req_id,
    )
    return int.from_bytes(hashlib.sha256(repr((adapter, inputs)).encode()).digest()[:8], "little")


class RemoteSpeculator(Speculator):
    def load_draft_model(self, target_model: torch.nn.Module, target_attn_layer_names: set[str]) -> torch.nn.Module:
        if unknown := sorted(self.options.keys() - _OPTIONS):
            raise dspark.InputError(f"a remote drafter takes only {', '.join(sorted(_OPTIONS))}, not {unknown[0]}")
        # vLLM shows only the loggers below its own.
        log = init_logger("vllm.dspark")
        self.client = ServiceClient(self._connect, log) if get_tp_group().rank_in_group == 0 else None
        # A prefix hit then ends with a whole page of the service's.
        return CacheLayer(self.vllm_config, 0, None)

    def _connect(self) -> dspark.Drafter:
        address = self.options.get("connect") or Path(self.options["address_file"]).expanduser().read_text().strip()
        secret_file, timeout_s = self.options.get("secret_file"), self.options.get("timeout_s", 10)
        drafter = dspark.connect(address, secret_file=secret_file, timeout_s=timeout_s)
        check_drafter(drafter, self.vllm_config)
        return drafter

    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        is_warm_up = new_req_data.req_id.startswith("_") and "warmup" in new_req_data.req_id
        if self.client and not is_warm_up:
            self.client.add(new_req_data.req_id, new_req_data.prefill_token_ids, _salt_of(new_req_data))

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        if self.client:
            self.client.finish(finished_req_ids)

    def draft(self, target: TargetPass) -> None:
        mine = self._ask(self.client, target) if self.client else None
        tokens, confidence, logits, places = (
            torch.from_numpy(array).to(self.device) for array in get_tp_group().broadcast_object(mine)
        )
        slots = target.slots
        self.tokens[slots], self.confidence[slots] = tokens, confidence
        if self.draft_logits is not None:
            self.draft_logits.values[slots] = -math.inf
            self.draft_logits.values[slots[places[:, 0]], places[:, 1], places[:, 2]] = logits

    def _ask(self, client: ServiceClient, target: TargetPass) -> _Drafts:
        count = target.batch.num_reqs

        def listed(values: torch.Tensor | None, default: int) -> list[Any]:
            return [default] * count if values is None else values.tolist()

        taps, ids = torch.stack(target.taps, 1).cpu(), target.batch.input_ids[: target.batch.num_tokens].tolist()
        starts, ends = target.row_starts[:-1].tolist(), (target.row_starts[1:] - target.rejected).tolist()
        columns = listed(target.anchors, -1), listed(target.temperatures, 0), listed(target.seeds, 0)
        batch = [
            Rows(name, position, ids[start:end], taps[start:end], anchor, temperature, seed % 2**64)
            for name, position, start, end, anchor, temperature, seed in zip(
                target.batch.req_ids, target.positions.tolist(), starts, ends, *columns, strict=True
            )
        ]
        return self._as_arrays(batch, client.draft(batch))

    def _as_arrays(self, batch: list[Rows], drafts: dict[str, dspark.Draft]) -> _Drafts:
        tokens = np.zeros((len(batch), self.num_speculative_steps), np.int64)
        confidence = np.zeros(tokens.shape, np.float32)
        logits: list[float] = []
        places: list[tuple[int, int, int]] = []
        for index, rows in enumerate(batch):
            if draft := drafts.get(rows.name):
                tokens[index], confidence[index] = draft.tokens, draft.confidence or 1
            if self.draft_logits is None:
                continue
            for k, chances in enumerate((draft and draft.distributions) or [{token: 1.0} for token in tokens[index]]):
                # The verifier divides by the temperature.
                logits += [rows.temperature * math.log(chance) for chance in chances.values()]
                places += [(index, k, token) for token in chances]
        return _Drafts(tokens, confidence, np.array(logits, np.float32), np.array(places, np.int64).reshape(-1, 3))

    def reload(self, path: str) -> None:
        raise dspark.InputError("a remote drafter is reloaded at its server, by SIGHUP")
