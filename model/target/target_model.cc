#include "model/target/target_model.h"

#include <algorithm>
#include <utility>

#include "kernels/ops/embed.h"

namespace dspark {

TargetModel::TargetModel(const TargetParts& parts, TapChoice taps, const Decoding& decoding)
    : embedding_(parts.weights.matrix("embed_tokens")),
      vocabulary_(parts.shape.vocabulary),
      entry_(ResidualNorm::before_attention(parts, 0)),
      taps_(std::move(taps)),
      verifier_(parts, decoding) {
  for (int layer = 0; layer < parts.config.depth(); ++layer) layers_.emplace_back(parts, layer);
}

void TargetModel::forward(const TargetPass& pass, const TargetActivations& a, const VerifierActivations& verifying,
                          Matrix<Bf16> taps) const {
  const auto tap = [&](int layer, const ResidualNorm& residual_norm) {
    const auto index = static_cast<int>(std::ranges::find(taps_.layers, layer) - taps_.layers.begin());
    if (index == std::ssize(taps_.layers)) return;
    const Matrix<const Bf16> stream = residual_norm.tap(taps_.kind, a.stream);
    pass.ops.copy(taps.columns({index * stream.cols, (index + 1) * stream.cols}), stream);
  };

  pass.ops.run(Embed{pass.blocks.tokens, embedding_, vocabulary_, a.stream.partial});
  entry_.forward(pass, a.stream);
  tap(-1, entry_);
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    layers_[layer].forward(pass, a);
    tap(layer, layers_[layer].exit());
  }
  verifier_.forward(pass, a.stream.normed, verifying);
  if (pass.form == DeltaForm::kTentative && pass.memory.layers > 0) {
    pass.ops.run(FoldRecords{pass.segments, pass.verify_results, pass.memory});
  }
}

}  // namespace dspark
