"""speculators' DSpark model, sized for the target, with a quicker attention mask."""

from typing import Any

import speculators.models.attention
import torch
from speculators import DSparkDraftModel
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers import Qwen3Config

from .device import DEVICE, compiled_mask
from .target import TARGET, Target

TAPS = [2, 17, 24, 29]  # speculators' numbering: the inputs of these layers
LAYERS, MLP_WIDTH, MARKOV_RANK, BLOCK = 3, 896, 32, 7
MASK_TOKEN = 16  # <empty_output>, which chat does not use
FLEX = "simple_flex_attention"


def range_mask(document_ids: Tensor, total_seq_len: int, anchor_positions: Tensor, **_: object) -> BlockMask:
    """speculators' mask for a full-attention layer, as two ranges of keys a row, which is far quicker."""
    documents = document_ids[0]
    begins = torch.searchsorted(documents, documents[anchor_positions])
    blocks = total_seq_len + BLOCK * torch.arange(len(begins), device=DEVICE)
    begin, anchor, own = (each.int().repeat_interleave(BLOCK) for each in (begins, anchor_positions, blocks))

    def visible(_batch: Tensor, _head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return ((begin[row] <= key) & (key < anchor[row])) | ((own[row] <= key) & (key < own[row] + BLOCK))

    return compiled_mask(visible, None, None, len(own), total_seq_len + len(own), DEVICE)


def small_tiles(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
    """The same attention in tiles that suit so sparse a mask."""
    return flex_attention(query, key, value, kernel_options={"BLOCK_M": 64, "BLOCK_N": 64}, **options)


def new_drafter(target: Target, attention: str) -> DSparkDraftModel:
    inherited = (
        "vocab_size hidden_size num_attention_heads num_key_value_heads head_dim hidden_act "
        "max_position_embeddings initializer_range rms_norm_eps rope_parameters"
    )
    layers = Qwen3Config(
        **{key: getattr(target.config, key) for key in inherited.split()},
        num_hidden_layers=LAYERS,
        intermediate_size=MLP_WIDTH,
        layer_types=["full_attention"] * LAYERS,
        tie_word_embeddings=False,
    )
    drafter = DSparkDraftModel.from_training_args(
        layers,
        verifier_name_or_path=TARGET,
        draft_vocab_size=layers.vocab_size,
        target_layer_ids=TAPS,
        block_size=BLOCK,
        mask_token_id=MASK_TOKEN,
        markov_rank=MARKOV_RANK,
        draft_attn_impl=attention,
    ).to(DEVICE)
    if attention == FLEX:
        drafter._create_attention_mask = range_mask
        speculators.models.attention.flex_attention = small_tiles
    for layer in drafter.layers:
        torch.nn.init.zeros_(layer.self_attn.o_proj.weight)
        torch.nn.init.zeros_(layer.mlp.down_proj.weight)
    for parameter in drafter.parameters():  # not .bfloat16(), which would round the rotation's frequencies
        parameter.data = parameter.data.bfloat16()
    return drafter
