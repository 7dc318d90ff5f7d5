"""Which of the target's matrices the drafter can read in place of copies of its own."""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


def _differs_in(folder: Path, suffix: str, rows: torch.Tensor, first_token: int) -> bool:
    """Whether the drafter was trained with a matrix of its own, if only in its mask token's row."""
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in filter(lambda name: name.endswith(suffix), file.keys()):
                own = file.get_slice(name)[first_token : first_token + len(rows)]
                return not torch.equal(own.bfloat16(), rows.bfloat16().cpu())
    return False


def loans(target: torch.nn.Module, folder: Path, quantises_head: bool) -> dict[str, Any]:
    """The arguments for dspark.Drafter. Whatever is not lent is read from the checkpoints."""
    language_model = target.get_language_model() if hasattr(target, "get_language_model") else target
    layers = {
        ("embedding", "embed_tokens.weight"): getattr(getattr(language_model, "model", None), "embed_tokens", None),
        ("lm_head", "lm_head.weight"): None if quantises_head else getattr(language_model, "lm_head", None),
    }
    lent: dict[str, Any] = {}
    for (argument, suffix), layer in layers.items():
        base: Any = getattr(layer, "base_layer", layer)  # The drafter knows no LoRA adapter.
        weight = getattr(base, "weight", None)
        if weight is None or weight.dtype not in _FLOATS or weight.ndim != 2 or weight.shape[1] != base.embedding_dim:
            continue
        # vLLM pads the vocabulary before it divides it, and dspark does not.
        if base.tp_size > 1 and base.num_embeddings_padded != base.org_vocab_size:
            continue
        shard = base.shard_indices
        rows = weight.detach()[: shard.num_org_elements]
        if not _differs_in(folder, suffix, rows, shard.org_vocab_start_index):
            lent |= {argument: rows, "first_token": shard.org_vocab_start_index}
    return lent
