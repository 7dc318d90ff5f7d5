"""A Triton kernel for one query token of each conversation, over a cache of unequal lengths."""

import triton
import triton.language as tl


@triton.jit
def attend_to_cache(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    outputs: tl.tensor,
    kv_heads: tl.constexpr,
    share: tl.constexpr,
    capacity: tl.constexpr,
    head_dim: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """One program serves the `share` query heads of one KV head of one conversation."""
    group = tl.program_id(0).to(tl.int64)
    length = tl.load(positions + group // kv_heads).to(tl.int32) + 1
    heads, dims = tl.arange(0, 16)[:, None], tl.arange(0, head_dim)[None, :]
    own = (group * share + heads) * head_dim + dims
    q = tl.load(queries + own, mask=heads < share, other=0.0)
    peak = tl.full([16], float("-inf"), tl.float32)
    mass = tl.zeros([16], tl.float32)
    total = tl.zeros([16, head_dim], tl.float32)
    for start in range(0, length, tile):
        rows = start + tl.arange(0, tile)
        cached = (group * capacity + rows[:, None]) * head_dim + dims
        k = tl.load(keys + cached, mask=rows[:, None] < length, other=0.0)
        v = tl.load(values + cached, mask=rows[:, None] < length, other=0.0)
        scores = tl.where(rows[None, :] < length, tl.dot(q, tl.trans(k)) * head_dim**-0.5, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        mass = mass * fade + tl.sum(weights, 1)
        total = total * fade[:, None] + tl.dot(weights.to(v.dtype), v)
        peak = new_peak
    tl.store(outputs + own, total / mass[:, None], mask=heads < share)
