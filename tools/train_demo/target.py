"""A Kimi-Linear model whose state_dict is the published layout."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import shapes
from .kda import Kda, KdaCache
from .layers import LatentAttention, Mlp, Norm, by_head, linear
from .shapes import CONTEXT, EXPERT_WIDTH, EXPERTS, HEADS, HIDDEN, NOPE, ROPE, VALUE, VOCABULARY

DROPOUT = 0.1
BALANCING_RATE = 1e-3


@dataclass
class MlaCache:
    keys: Tensor
    values: Tensor
    length: Tensor  # on the device, so that one graph serves every position


Cache = KdaCache | MlaCache


class Mla(LatentAttention):
    def __init__(self) -> None:
        super().__init__(shapes.LATENT_EPSILON)
        self.q_proj = linear(HIDDEN, HEADS * (NOPE + ROPE))

    def new_cache(self, batch: int, dtype: torch.dtype) -> MlaCache:
        keys, values = (torch.zeros(batch, HEADS, CONTEXT, width, dtype=dtype) for width in (NOPE + ROPE, VALUE))
        return MlaCache(keys, values, torch.zeros(1, dtype=torch.long))

    def forward(self, x: Tensor, cache: MlaCache | None) -> Tensor:
        queries = by_head(self.q_proj(x))
        keys, values = self.keys_and_values(x)
        if cache is None:
            return self.attend(queries, keys, values)
        cache.keys.index_copy_(2, cache.length, keys)
        cache.values.index_copy_(2, cache.length, values)
        cache.length += 1
        return self.attend(queries, cache.keys, cache.values, (torch.arange(CONTEXT) < cache.length).view(1, 1, 1, -1))


class Router(nn.Linear):
    def __init__(self) -> None:
        super().__init__(HIDDEN, EXPERTS, bias=False)
        self.e_score_correction_bias = nn.Buffer(torch.zeros(EXPERTS))

    def forward(self, x: Tensor) -> Tensor:
        """Every expert's weight, which is 0 if it is not chosen."""
        scores = F.linear(x, self.weight).float().sigmoid()
        best = (scores + self.e_score_correction_bias).argsort(-1, descending=True)[..., : shapes.EXPERTS_PER_TOKEN]
        chosen = torch.zeros_like(scores).scatter_(-1, best, 1)
        if self.training:
            load = chosen.mean((0, 1))
            self.e_score_correction_bias += BALANCING_RATE * (load.mean() - load).sign()
        weights = scores * chosen
        return shapes.ROUTED_SCALE * weights / (weights.sum(-1, keepdim=True) + 1e-20)


class Expert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.w1, self.w3 = (linear(HIDDEN, EXPERT_WIDTH) for _ in range(2))
        self.w2 = linear(EXPERT_WIDTH, HIDDEN)


class Moe(nn.Module):
    """So few experts are fastest as one wide MLP, in which those that are not chosen are multiplied by 0."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = Router()
        self.experts = nn.ModuleList(Expert() for _ in range(EXPERTS))
        self.shared_experts = Mlp(EXPERT_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        gate = F.linear(x, torch.cat([expert.w1.weight for expert in self.experts]))
        up = F.linear(x, torch.cat([expert.w3.weight for expert in self.experts]))
        inner = (F.silu(gate) * up).unflatten(-1, (EXPERTS, -1)) * self.gate(x).to(up.dtype)[..., None]
        down = torch.cat([expert.w2.weight for expert in self.experts], 1)
        return F.linear(inner.flatten(-2), down) + self.shared_experts(x)


class Layer(nn.Module):
    def __init__(self, attention: str, dense: bool) -> None:
        super().__init__()
        self.input_layernorm = Norm(HIDDEN)
        self.self_attn = Kda() if attention == "kda" else Mla()
        self.post_attention_layernorm = Norm(HIDDEN)
        self.mlp = Mlp(shapes.MLP_WIDTH) if dense else None
        self.block_sparse_moe = None if dense else Moe()

    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        x = x + F.dropout(self.self_attn(self.input_layernorm(x), cache), DROPOUT, self.training)
        feed_forward = self.mlp or self.block_sparse_moe
        assert feed_forward is not None
        return x + F.dropout(feed_forward(self.post_attention_layernorm(x)), DROPOUT, self.training)


class Target(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = nn.ModuleList(Layer(attention, dense=i == 0) for i, attention in enumerate(shapes.LAYERS))
        embedding = nn.Embedding(VOCABULARY, HIDDEN)
        self.model = nn.ModuleDict({"embed_tokens": embedding, "layers": layers, "norm": Norm(HIDDEN)})
        self.lm_head = linear(HIDDEN, VOCABULARY)

    def new_caches(self, batch: int, dtype: torch.dtype) -> list[Cache]:
        return [layer.self_attn.new_cache(batch, dtype) for layer in self.model.layers]

    def forward(self, tokens: Tensor, caches: list[Cache] | None = None) -> tuple[Tensor, list[Tensor]]:
        """The logits and the taps: of whole sequences, or with `caches` of one more token each."""
        x = self.model.embed_tokens(tokens)
        outputs = []
        for i, layer in enumerate(self.model.layers):
            x = layer(x, caches[i] if caches else None)
            outputs.append(x)
        return self.lm_head(self.model.norm(x)).float(), [outputs[i] for i in shapes.TAPS]
