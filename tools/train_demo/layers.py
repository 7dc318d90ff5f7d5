"""What the target and the drafter share. Attributes have the published checkpoints' names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .shapes import EPSILON, HEADS, HIDDEN, LATENT, NOPE, ROPE, VALUE


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def by_head(x: Tensor) -> Tensor:
    """[batch, rows, heads * width] to [batch, heads, rows, width]."""
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class Norm(nn.Module):
    def __init__(self, width: int, epsilon: float = EPSILON) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), self.weight.shape, self.weight, self.epsilon)


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate_proj = linear(HIDDEN, width)
        self.up_proj = linear(HIDDEN, width)
        self.down_proj = linear(width, HIDDEN)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Turns each pair of neighbours among a head's last ROPE channels."""
    plain, pairs = x.split([x.shape[-1] - ROPE, ROPE], -1)
    even, odd = pairs.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    turned = torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)
    return torch.cat([plain, turned.to(x.dtype)], -1)


class LatentAttention(nn.Module):
    """MLA's keys, values and output, expanded per head. The two models form their queries differently."""

    def __init__(self, epsilon: float) -> None:
        super().__init__()
        self.kv_a_proj_with_mqa = linear(HIDDEN, LATENT + ROPE)
        self.kv_a_layernorm = Norm(LATENT, epsilon)
        self.kv_b_proj = linear(LATENT, HEADS * (NOPE + VALUE))
        self.o_proj = linear(HEADS * VALUE, HIDDEN)

    def keys_and_values(self, x: Tensor, angles: Tensor | None = None) -> tuple[Tensor, Tensor]:
        latent, shared_key = self.kv_a_proj_with_mqa(x).split([LATENT, ROPE], -1)
        keys, values = by_head(self.kv_b_proj(self.kv_a_layernorm(latent))).split([NOPE, VALUE], -1)
        shared_key = shared_key[:, None] if angles is None else rotate(shared_key[:, None], angles)
        return torch.cat([keys, shared_key.expand(-1, HEADS, -1, -1)], -1), values.contiguous()

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None) -> Tensor:
        """Causal, unless `visible` says which keys each query sees."""
        mixed = F.scaled_dot_product_attention(queries, keys, values, visible, is_causal=visible is None)
        return self.o_proj(join_heads(mixed))
