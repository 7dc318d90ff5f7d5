"""Kimi Delta Attention, in tensor operations of static shape that a CUDA graph can record."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Norm, by_head, join_heads, linear
from .shapes import CONVOLUTION, HEADS, HIDDEN, KDA_HEAD

WIDTH = HEADS * KDA_HEAD
CHUNK = 64
# A chunk's decay then fits float64. A stronger one differs by less than exp(-10), which bf16 cannot see.
STRONGEST_LOG_DECAY = -10.0


def inverse_of_one_plus(lower: Tensor) -> Tensor:
    """(I + lower)^-1 of strictly lower triangular matrices, by joining diagonal blocks in pairs."""
    index = torch.arange(CHUNK)
    level = index[:, None] ^ index
    inverse = torch.eye(CHUNK) - lower * (level == 1)
    for bit in range(1, CHUNK.bit_length() - 1):
        inverse = inverse - inverse @ (lower * (level >> bit == 1)) @ inverse
    return inverse


def chunked_delta_rule(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> Tensor:
    """From an empty state. Each argument is [batch, heads, rows, width], and rows are a multiple of CHUNK."""
    q, k, v, log_decay, beta = (x.unflatten(2, (-1, CHUNK)).contiguous() for x in (q, k, v, log_decay, beta))
    total = log_decay.clamp(min=STRONGEST_LOG_DECAY).cumsum(-2)
    decay = total.double().exp()
    decayed = torch.cat([q, k * beta], -2).unflatten(-2, (2, CHUNK)) * decay.unsqueeze(-3)
    decayed = decayed.flatten(-3, -2)
    reads, overlaps = (decayed @ (k / decay).mT).float().split(CHUNK, -2)
    q_from_start, k_from_start = decayed.float().split(CHUNK, -2)
    k_to_end = k * (total[..., -1:, :] - total).exp()

    inverse = inverse_of_one_plus(overlaps.tril(-1))
    per_chunk = (inverse @ (v * beta), inverse @ k_from_start, k_to_end, total[..., -1, :, None].exp())
    state = q.new_zeros(len(q), HEADS, KDA_HEAD, KDA_HEAD)  # [key, value]
    states, updates = [], []
    for written, erased, keys, kept in zip(*(x.unbind(2) for x in per_chunk), strict=True):
        states.append(state)
        updates.append(written - erased @ state)
        state = state * kept + keys.mT @ updates[-1]
    return (q_from_start @ torch.stack(states, 2) + reads.tril() @ torch.stack(updates, 2)).flatten(2, 3)


def delta_rule_step(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor) -> Tensor:
    """One row. Advances `state` in place."""
    state.mul_(log_decay.exp().mT)
    state.addcmul_(k.mT, beta * (v - k @ state))
    return q @ state


@dataclass
class KdaCache:
    inputs: Tensor  # the convolution's last ones
    state: Tensor


class Kda(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (linear(HIDDEN, WIDTH) for _ in range(3))
        self.q_conv1d, self.k_conv1d, self.v_conv1d = (
            nn.Conv1d(WIDTH, WIDTH, CONVOLUTION, groups=WIDTH, bias=False) for _ in range(3)
        )
        self.f_a_proj, self.g_a_proj = (linear(HIDDEN, KDA_HEAD) for _ in range(2))
        self.f_b_proj, self.g_b_proj = (linear(KDA_HEAD, WIDTH) for _ in range(2))
        self.b_proj = linear(HIDDEN, HEADS)
        self.A_log = nn.Parameter(torch.linspace(1, 8, HEADS).log().view(1, 1, HEADS, 1))
        step = torch.empty(WIDTH).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        self.dt_bias = nn.Parameter(step.expm1().log())
        self.o_norm = Norm(KDA_HEAD)
        self.o_proj = linear(WIDTH, HIDDEN)

    def new_cache(self, batch: int, dtype: torch.dtype) -> KdaCache:
        inputs = torch.zeros(batch, CONVOLUTION - 1, 3 * WIDTH, dtype=dtype)
        return KdaCache(inputs, torch.zeros(batch, HEADS, KDA_HEAD, KDA_HEAD))

    def convolve(self, x: Tensor, cache: KdaCache | None) -> Tensor:
        if cache is None:
            padded = F.pad(x, (0, 0, CONVOLUTION - 1, 0))
        else:
            padded = torch.cat([cache.inputs, x], 1)
            cache.inputs.copy_(padded[:, 1:])
        weights = torch.cat([self.q_conv1d.weight, self.k_conv1d.weight, self.v_conv1d.weight])
        taps = weights[:, 0].T.contiguous().to(x.dtype)
        return F.silu(sum((padded[:, j : j + x.shape[1]] * taps[j] for j in range(CONVOLUTION - 1)), x * taps[-1]))

    def forward(self, x: Tensor, cache: KdaCache | None) -> Tensor:
        projected = F.linear(x, torch.cat([self.q_proj.weight, self.k_proj.weight, self.v_proj.weight]))
        q, k, v = (by_head(part.float()) for part in self.convolve(projected, cache).chunk(3, -1))
        # Dividing by the root of a sum of squares, as a mean.
        q, k = (F.rms_norm(part, (KDA_HEAD,), eps=1e-6 / KDA_HEAD) for part in (q, k))
        q, k = q / KDA_HEAD, k / math.sqrt(KDA_HEAD)
        step = by_head(F.softplus(self.f_b_proj(self.f_a_proj(x)) + self.dt_bias))
        log_decay = -self.A_log.view(HEADS, 1, 1).exp() * step
        beta = by_head(self.b_proj(x).float().sigmoid())
        with torch.autocast(x.device.type, enabled=False):
            if cache is None:
                out = chunked_delta_rule(q, k, v, log_decay, beta)
            else:
                out = delta_rule_step(q, k, v, log_decay, beta, cache.state)
        return self.o_proj(join_heads(self.o_norm(out)) * self.g_b_proj(self.g_a_proj(x)).sigmoid())
