"""A DSpark drafter whose state_dict is the published layout. One pass drafts from many anchors of each sequence."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import shapes
from .layers import LatentAttention, Mlp, Norm, by_head, linear, rotate
from .shapes import DRAFTS, HEADS, HIDDEN, LATENT, MARKOV_RANK, NOPE, ROPE, VOCABULARY


class Mla(LatentAttention):
    def __init__(self) -> None:
        super().__init__(shapes.EPSILON)
        self.q_a_proj = linear(HIDDEN, LATENT)
        self.q_a_layernorm = Norm(LATENT)
        self.q_b_proj = linear(LATENT, HEADS * (NOPE + ROPE))

    def forward(self, x: Tensor, context: Tensor, angles: Tensor, visible: Tensor) -> Tensor:
        queries = by_head(self.q_b_proj(self.q_a_layernorm(self.q_a_proj(x))))
        keys, values = self.keys_and_values(torch.cat([context, x], 1), angles)
        return self.attend(rotate(queries, angles[:, :, context.shape[1] :]), keys, values, visible)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_layernorm = Norm(HIDDEN)
        self.self_attn = Mla()
        self.post_attention_layernorm = Norm(HIDDEN)
        self.mlp = Mlp(shapes.MLP_WIDTH)

    def forward(self, x: Tensor, context: Tensor, angles: Tensor, visible: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), context, angles, visible)
        return x + self.mlp(self.post_attention_layernorm(x))


def layout(anchors: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """For the context followed by every block: each row's angles, and the rows that each block's rows see.

    A block sees the context before its anchor, and all of itself.
    """
    batch, blocks = anchors.shape
    context = torch.arange(length)
    positions = torch.cat([context.expand(batch, -1), (anchors[..., None] + torch.arange(DRAFTS)).flatten(1)], 1)
    angles = positions[:, None, :, None] * torch.exp(torch.arange(0, ROPE, 2) * (-math.log(shapes.ROPE_THETA) / ROPE))
    block = torch.arange(blocks * DRAFTS) // DRAFTS
    own_block = (block[:, None] == block).expand(batch, -1, -1)
    return angles, torch.cat([context < anchors[:, block, None], own_block], -1)[:, None]


def block_tokens(tokens: Tensor, anchors: Tensor) -> Tensor:
    """[batch, blocks, 1 + DRAFTS]: each anchor, and the tokens after it."""
    positions = anchors[..., None] + torch.arange(1 + DRAFTS)
    return tokens.gather(1, positions.flatten(1)).view_as(positions)


class Drafter(nn.Module):
    def __init__(self, embedding: Tensor, lm_head: Tensor) -> None:
        """Both are the target's, and stay as they are. A drafter's file holds only the first."""
        super().__init__()
        self.embed_tokens = nn.Embedding.from_pretrained(embedding.detach())
        self.lm_head = nn.Buffer(lm_head.detach(), persistent=False)
        self.context_proj = linear(len(shapes.TAPS) * HIDDEN, HIDDEN)
        self.context_norm = Norm(HIDDEN)
        self.layers = nn.ModuleList(Layer() for _ in range(shapes.DRAFTER_LAYERS))
        self.final_norm = Norm(HIDDEN)
        self.markov_head = nn.ModuleDict(
            {"markov_w1": nn.Embedding(VOCABULARY, MARKOV_RANK), "markov_w2": linear(MARKOV_RANK, VOCABULARY)}
        )
        self.confidence_head = nn.ModuleDict({"proj": nn.Linear(HIDDEN + MARKOV_RANK, 1)})

    def forward(self, taps: Tensor, anchors: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Each draft's logits, and the logit of its confidence.

        `previous`, [batch, blocks, DRAFTS], has the token before each draft. Only the heads see any but the anchor.
        """
        context = self.context_norm(self.context_proj(taps))
        angles, visible = layout(anchors, taps.shape[1])
        x = self.embed_tokens(F.pad(previous[..., :1], (0, DRAFTS - 1), value=shapes.MASK).flatten(1))
        for layer in self.layers:
            x = layer(x, context, angles, visible)
        states = self.final_norm(x).unflatten(1, (-1, DRAFTS))
        markov = self.markov_head.markov_w1(previous)
        logits = F.linear(states, self.lm_head).float() + self.markov_head.markov_w2(markov)
        # Detached, so that the confidence costs the drafts nothing.
        confidence = self.confidence_head.proj(torch.cat([states, markov], -1).detach())
        return logits, confidence[..., 0].float()
