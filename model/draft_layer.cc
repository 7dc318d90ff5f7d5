#include "model/draft_layer.h"

#include "kernels/phase.h"

namespace dspark {

DraftLayer::DraftLayer(const Parts& parts, int layer, const Norm& next_norm)
    : attention_(parts, layer),
      mlp_norm_(parts.hidden_norm("post_attention_layernorm", layer)),
      gate_up_(parts.weights.linear("gate_up_proj", layer)),
      down_(parts.weights.linear("down_proj", layer)),
      next_norm_(next_norm) {}

// Each half leaves this rank's partial sum; the norm that follows completes it.
void DraftLayer::forward(const Pass& pass, const Activations& a) const {
  const Phase phase("layer");
  attention_.forward(pass, a);
  pass.group.reduce(a.partial, {.residual = a.residual, .norm = mlp_norm_, .out = a.normed});
  pass.ops.run(GatedLinear{.in = a.normed, .weight = gate_up_, .out = a.gated, .scratch = a.gate_up});
  pass.ops.run(Linear{a.gated, down_, a.partial});
  pass.group.reduce(a.partial, {.residual = a.residual, .norm = next_norm_, .out = a.normed});
}

}  // namespace dspark
