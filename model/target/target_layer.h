#pragma once

#include <optional>

#include "model/layers/attention.h"
#include "model/layers/kda.h"
#include "model/layers/moe.h"
#include "model/target/residual_norm.h"

namespace dspark {

/// A pass's intermediate values. All layers use the same buffers.
struct TargetActivations {
  static TargetActivations allocate(Arena& arena, const TargetConfig& config, const TargetShape& shape, int rows,
                                    bool batch_invariant);
  TargetActivations first_rows(int rows) const;

  StreamActivations stream;
  KdaActivations kda;
  AttentionActivations attention;
  MlpActivations mlp;
  MoeActivations moe;
};

class TargetLayer {
 public:
  TargetLayer(const TargetParts& parts, int layer);

  /// From `a.stream.normed` to that of the next layer, or of the head.
  void forward(const TargetPass& pass, const TargetActivations& a) const;

  const ResidualNorm& exit() const { return exit_; }

 private:
  // It has KDA or attention, and a dense MLP or experts.
  std::optional<Kda> kda_;
  std::optional<Attention> attention_;
  std::optional<Mlp> mlp_;
  std::optional<Moe> moe_;
  ResidualNorm middle_;
  ResidualNorm exit_;
};

}  // namespace dspark
