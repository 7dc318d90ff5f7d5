#pragma once

#include "kernels/ops/experts.h"
#include "model/layers/mlp.h"
#include "model/target/target_pass.h"

namespace dspark {

struct MoeActivations {
  static MoeActivations allocate(Arena& arena, const MoeConfig& config, const TargetShape& shape, int rows);
  MoeActivations first_rows(int rows) const;

  Matrix<float> scores;
  Matrix<Choice> choices;
  int32_t* starts = nullptr;

  // A row for each choice, since all of a pass's may fall to this rank.
  MlpActivations experts;
  Matrix<Bf16> products;  // and before them, the experts' inputs

  Matrix<Bf16> latent;  // only if the experts work in one
  Matrix<Bf16> normed_latent;
  Matrix<Bf16> routed;
  MlpActivations shared;
};

/// A mixture of experts. Every rank routes every row, and runs the experts that it holds.
class Moe {
 public:
  Moe(const TargetParts& parts, int layer);

  /// `out` is this rank's term of the output.
  void forward(const TargetPass& pass, Matrix<const Bf16> in, const MoeActivations& a, Matrix<Bf16> out) const;

 private:
  void run_experts(Operations& ops, Matrix<const Bf16> in, const MoeActivations& a, Matrix<Bf16> out) const;

  MoeConfig config_;
  Range own_experts_;
  Matrix<const Bf16> router_;
  const float* bias_;
  Mlp experts_;
  Mlp shared_;

  Weight to_latent_;
  Norm latent_norm_;
  Range latent_columns_;
  Weight from_latent_;
};

}  // namespace dspark
