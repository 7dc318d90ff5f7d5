"""Writes both models in the formats of Kimi-Linear-48B and of Kimi-K3-DSpark."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from . import shapes

MAX_POSITIONS = 1024

SHARED_CONFIG = {
    "vocab_size": shapes.VOCABULARY,
    "bos_token_id": shapes.BOS,
    "eos_token_id": shapes.EOS,
    "pad_token_id": shapes.PAD,
    "tie_word_embeddings": False,
    "dtype": "bfloat16",
    "hidden_size": shapes.HIDDEN,
    "intermediate_size": shapes.MLP_WIDTH,
    "hidden_act": "silu",
    "rms_norm_eps": shapes.EPSILON,
    "num_attention_heads": shapes.HEADS,
    "num_key_value_heads": shapes.HEADS,
    "kv_lora_rank": shapes.LATENT,
    "qk_nope_head_dim": shapes.NOPE,
    "qk_rope_head_dim": shapes.ROPE,
    "v_head_dim": shapes.VALUE,
}

TARGET_CONFIG = {
    "architectures": ["KimiLinearForCausalLM"],
    "model_type": "kimi_linear",
    **SHARED_CONFIG,
    "model_max_length": MAX_POSITIONS,
    "num_hidden_layers": len(shapes.LAYERS),
    "q_lora_rank": None,
    "mla_use_nope": True,
    "linear_attn_config": {
        "kda_layers": [i for i, kind in enumerate(shapes.LAYERS, 1) if kind == "kda"],
        "full_attn_layers": [i for i, kind in enumerate(shapes.LAYERS, 1) if kind == "mla"],
        "num_heads": shapes.HEADS,
        "head_dim": shapes.KDA_HEAD,
        "short_conv_kernel_size": shapes.CONVOLUTION,
    },
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "num_experts": shapes.EXPERTS,
    "num_experts_per_token": shapes.EXPERTS_PER_TOKEN,
    "num_shared_experts": 1,
    "moe_intermediate_size": shapes.EXPERT_WIDTH,
    "moe_router_activation_func": "sigmoid",
    "moe_renormalize": True,
    "routed_scaling_factor": shapes.ROUTED_SCALE,
    "num_expert_group": 1,
    "topk_group": 1,
}

DRAFTER_CONFIG = {
    "architectures": ["K3DSparkModel"],
    "model_type": "k3_dspark",
    **SHARED_CONFIG,
    "max_position_embeddings": MAX_POSITIONS,
    "num_hidden_layers": shapes.DRAFTER_LAYERS,
    "q_lora_rank": shapes.LATENT,
    "rope_parameters": {"rope_type": "default", "rope_theta": shapes.ROPE_THETA},
    "target_hidden_size": shapes.HIDDEN,
    "target_num_hidden_layers": len(shapes.LAYERS),
    "target_layer_ids": shapes.TAPS,
    "num_target_layers": len(shapes.TAPS),
    "block_size": shapes.DRAFTS,
    "mask_token_id": shapes.MASK,
    "draft_vocab_size": shapes.VOCABULARY,
    "markov_rank": shapes.MARKOV_RANK,
    "markov_head_type": "vanilla",
    "enable_confidence_head": True,
    "confidence_head_with_markov": True,
}


def save(model: nn.Module, config: dict[str, object], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tensors = {
        name: tensor.to("cpu", torch.float32 if name.endswith(("A_log", "dt_bias")) else torch.bfloat16)
        for name, tensor in model.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
