"""The target as a bare Llama forward pass, quick enough to write and tap a corpus."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForCausalLM

from .device import DEVICE, compiled

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"

# (layer, queries, keys, values) -> outputs; tensors are [tokens, heads, head_dim].
Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


class Target:
    """bfloat16 weights and a float32 residual stream. The caller supplies attention."""

    def __init__(self, name: str) -> None:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        body = model.to(DEVICE).requires_grad_(False).model
        self.config = model.config
        self.embedding = body.embed_tokens.weight
        self.final_norm = body.norm.weight
        self.frequencies = body.rotary_emb.inv_freq
        self.layers = []
        for layer in body.layers:
            a, m = layer.self_attn, layer.mlp
            qkv = torch.cat([a.q_proj.weight, a.k_proj.weight, a.v_proj.weight])
            gate_up = torch.cat([m.gate_proj.weight, m.up_proj.weight])
            before, after = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
            self.layers.append(Layer(before, qkv, a.o_proj.weight, after, gate_up, m.down_proj.weight))

    def run(
        self, tokens: Tensor, positions: Tensor, attend: Attention, taps: Sequence[int] = ()
    ) -> tuple[list[Tensor], Tensor]:
        """Returns the inputs of the layers numbered in `taps`, and the last layer's output."""
        angles = positions[:, None, None] * self.frequencies
        cos, sin = angles.cos(), angles.sin()
        x, tapped = self.embedding[tokens].float(), []
        for index, layer in enumerate(self.layers):
            if index in taps:
                tapped.append(x.bfloat16())
            x = self._mix(layer, x, attend(index, *self._project(layer, x, cos, sin)))
        return tapped, x

    def logits(self, x: Tensor) -> Tensor:
        return F.linear(self._norm(x, self.final_norm), self.embedding)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight.float(), self.config.rms_norm_eps).bfloat16()

    @compiled
    def _project(self, layer: Layer, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def rotate(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).bfloat16()

        config = self.config
        heads = F.linear(self._norm(x, layer.attention_norm), layer.qkv).unflatten(1, (-1, config.head_dim))
        q, k, v = heads.split([config.num_attention_heads, *[config.num_key_value_heads] * 2], 1)
        return rotate(q), rotate(k), v.contiguous()

    @compiled
    def _mix(self, layer: Layer, x: Tensor, attended: Tensor) -> Tensor:
        x = x + F.linear(attended.flatten(1), layer.out)
        gate, up = F.linear(self._norm(x, layer.mlp_norm), layer.gate_up).chunk(2, -1)
        return x + F.linear(F.silu(gate) * up, layer.down)
