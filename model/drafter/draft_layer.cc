#include "model/drafter/draft_layer.h"

#include "kernels/phase.h"

namespace dspark {

DraftLayer::DraftLayer(const Parts& parts, int layer, const Norm& next_norm)
    : attention_(
          parts.weights, layer,
          {.cache_layer = layer,
           .scale = static_cast<float>(parts.config.rope.softmax_scale),
           .causal = parts.config.causal,
           .rope = parts.rope,
           .to_latents = parts.weights.linear("qkv_a_proj").only(layer),
           .query_norm = parts.norm(parts.weights.matrix("q_a_layernorm", layer).data, parts.config.mla.query_rank),
           .latent_norm = parts.latent_norm(layer)}),
      mlp_norm_(parts.hidden_norm("post_attention_layernorm", layer)),
      mlp_{parts.weights.linear("gate_up_proj", layer), parts.weights.linear("down_proj", layer)},
      next_norm_(next_norm) {}

// Each half leaves this rank's partial sum; the norm that follows completes it.
void DraftLayer::forward(const Pass& pass, const Activations& a) const {
  const Phase phase("layer");
  attention_.attend(pass.ops, pass.cache, pass.batch.blocks, a.normed, a.mla);
  attention_.project(pass.ops, a.mla, a.partial);
  pass.group.reduce(a.partial, {.residual = a.residual, .norm = mlp_norm_, .out = a.normed});
  mlp_.forward(pass.ops, a.normed, a.mlp, a.partial);
  pass.group.reduce(a.partial, {.residual = a.residual, .norm = next_norm_, .out = a.normed});
}

}  // namespace dspark
