#!/usr/bin/env python3
"""The stated baseline: one Kimi-K3-DSpark round in PyTorch, compiled and replayed as a CUDA graph.

    torch_step.py [BATCH,CONTEXT,RANKS]...

A round takes in 4 context rows per request and drafts 7 tokens greedily, in bf16 on random weights.
RANKS > 1 times one rank's share with no communication, split as vLLM splits it: the context
projections, the two A-projections and the Markov head are whole on every rank.
The floor is the project's own: every weight read once, everything but the A-projections split.
"""

import json
import statistics
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

D, MLP, HEADS, LAYERS, TAPS, VOCAB, MARKOV = 7168, 14336, 64, 5, 5, 163840, 256
Q_RANK, LATENT, NOPE, ROPE, VALUE = 1536, 512, 128, 64, 128
ROW, DRAFTS, NEW_ROWS, SCALE, EPS = LATENT + ROPE, 7, 4, 0.13086079996295, 1e-5

Weights = dict[str, Tensor]


def noise(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).mul_(shape[-1] ** -0.5)


def gain(*shape: int) -> Tensor:
    return noise(*shape).add_(1)


def norm(x: Tensor, g: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=EPS) * g


def rotate(x: Tensor, angle: Tensor) -> Tensor:
    a, b, cos, sin = x[..., 0::2].float(), x[..., 1::2].float(), angle.cos(), angle.sin()
    return torch.stack((a * cos - b * sin, b * cos + a * sin), -1).flatten(-2).to(x.dtype)


@torch.compile(dynamic=False)
def context_rows(taps: Tensor, w: Weights, angle: Tensor) -> Tensor:
    z = norm(F.linear(taps, w["context"]), w["context_norm"])
    a = F.linear(z, w["context_kv"]).unflatten(-1, (LAYERS, ROW))
    return torch.cat((norm(a[..., :LATENT], w["kv_norms"]), rotate(a[..., LATENT:], angle[:, None])), -1)


@torch.compile(dynamic=False)
def queries(x: Tensor, w: Weights, angle: Tensor) -> tuple[Tensor, Tensor]:
    q, c, k = F.linear(norm(x, w["in_norm"]), w["a"]).split((Q_RANK, LATENT, ROPE), -1)
    q = F.linear(norm(q, w["q_norm"]), w["q_b"]).unflatten(-1, (-1, NOPE + ROPE))
    absorbed = torch.einsum("bjhn,hnc->bjhc", q[..., :NOPE], w["uk"])
    q = torch.cat((absorbed, rotate(q[..., NOPE:], angle[:, None])), -1).flatten(1, 2)
    return q, torch.cat((norm(c, w["kv_norm"]), rotate(k, angle)), -1)


@torch.compile(dynamic=False)
def attend_and_mlp(x: Tensor, q: Tensor, cache: Tensor, w: Weights) -> Tensor:
    p = (torch.bmm(q, cache.mT).float() * SCALE).softmax(-1).to(x.dtype)
    o = torch.bmm(p, cache[..., :LATENT]).unflatten(1, (DRAFTS, -1))
    x = x + F.linear(torch.einsum("bjhc,hvc->bjhv", o, w["uv"]).flatten(2), w["o"])
    gate, up = F.linear(norm(x, w["post_norm"]), w["gate_up"]).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, w["down"])


@torch.compile(dynamic=False)
def next_token(logits: Tensor, previous: Tensor, w: Weights) -> Tensor:
    return (logits + F.linear(w["w1"][previous], w["w2"])).argmax(-1)


def make_round(batch: int, context: int, ranks: int) -> Callable[[], Tensor]:
    heads, mlp = HEADS // ranks, MLP // ranks
    top = {
        "context": noise(D, TAPS * D), "context_norm": gain(D), "context_kv": noise(LAYERS * ROW, D),
        "kv_norms": gain(LAYERS, LATENT), "w1": noise(VOCAB, MARKOV), "w2": noise(VOCAB, MARKOV),
    }  # fmt: skip
    layers = [
        {
            "in_norm": gain(D), "a": noise(Q_RANK + ROW, D), "q_norm": gain(Q_RANK), "kv_norm": gain(LATENT),
            "q_b": noise(heads * (NOPE + ROPE), Q_RANK), "uk": noise(heads, NOPE, LATENT),
            "uv": noise(heads, VALUE, LATENT), "o": noise(D, heads * VALUE), "post_norm": gain(D),
            "gate_up": noise(2 * mlp, D), "down": noise(D, mlp),
        }
        for _ in range(LAYERS)
    ]  # fmt: skip
    embedding, head, final_norm = noise(VOCAB, D), noise(VOCAB // ranks, D), gain(D)
    cache, taps = noise(LAYERS, batch, context, ROW), noise(batch, NEW_ROWS, TAPS * D)
    ids = torch.randint(VOCAB, (batch, DRAFTS), device="cuda")
    gathered = noise(batch, DRAFTS, VOCAB)
    frequency = 50000.0 ** (-torch.arange(0, ROPE, 2, device="cuda") / ROPE)
    angle = torch.arange(context - DRAFTS - NEW_ROWS, context, device="cuda")[:, None] * frequency

    def run() -> Tensor:
        cache[:, :, -DRAFTS - NEW_ROWS : -DRAFTS] = context_rows(taps, top, angle[:NEW_ROWS]).permute(2, 0, 1, 3)
        x = embedding[ids]
        for w, rows in zip(layers, cache, strict=True):
            q, rows[:, -DRAFTS:] = queries(x, w, angle[NEW_ROWS:])
            x = attend_and_mlp(x, q, rows, w)
        logits = F.linear(norm(x, final_norm), head)
        if ranks > 1:
            gathered[..., : VOCAB // ranks] = logits
            logits = gathered
        tokens = [ids[:, 0].clone()]
        for k in range(DRAFTS):
            tokens.append(next_token(logits[:, k], tokens[-1], top))
        return torch.stack(tokens[1:], 1)

    return run


def median_ms(work: Callable[[], object], repeats: int = 30) -> float:
    times = []
    for _ in range(repeats):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def ceilings() -> tuple[float, float]:
    """Bytes read and bf16 operations done per millisecond."""
    data, square = torch.randn(1 << 31, device="cuda"), noise(8192, 8192)
    return data.nbytes / median_ms(data.sum), 2 * 8192**3 / median_ms(lambda: square @ square.mT)


def floor_ms(batch: int, context: int, ranks: int, bandwidth: float, rate: float) -> float:
    def cost(elements: float, rows: float) -> float:
        return max(2 * elements / bandwidth, 2 * elements * rows / rate)

    split = HEADS * ((NOPE + ROPE) * Q_RANK + (NOPE + VALUE) * LATENT + VALUE * D) + 3 * MLP * D
    block = LAYERS * ((Q_RANK + ROW) * D + split / ranks) + VOCAB * (D + MARKOV) / ranks
    attention_rows = DRAFTS * HEADS / ranks * (ROW + LATENT) / ROW
    return (
        cost((TAPS * D + LAYERS * ROW) * D / ranks, batch * NEW_ROWS)
        + cost(block, batch * DRAFTS)
        + cost(LAYERS * batch * context * ROW, attention_rows)
    )


@torch.no_grad()
def main(shapes: list[str]) -> None:
    torch._dynamo.config.recompile_limit = 256
    bandwidth, rate = ceilings()
    print(
        json.dumps(
            {"gpu": torch.cuda.get_device_name(), "read_gb_s": round(bandwidth / 1e6), "tflop_s": round(rate / 1e9)}
        )
    )
    for shape in shapes:
        batch, context, ranks = map(int, shape.split(","))
        run, graph = make_round(batch, context, ranks), torch.cuda.CUDAGraph()
        for _ in range(3):
            run()
        with torch.cuda.graph(graph):
            run()
        step, floor = median_ms(graph.replay), floor_ms(batch, context, ranks, bandwidth, rate)
        row = {
            "batch": batch,
            "context": context,
            "ranks": ranks,
            "step_ms": round(step, 3),
            "floor_ms": round(floor, 3),
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["1,1024,1"])
