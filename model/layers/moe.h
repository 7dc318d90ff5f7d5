#pragma once

#include "collectives/group.h"
#include "kernels/ops/experts.h"
#include "model/layers/layer_table.h"
#include "model/layers/mlp.h"
#include "model/weights/shard.h"
#include "model/weights/weights.h"

namespace dspark {

struct MoeConfig {
  int experts = 0;
  int per_token = 0;
  int expert_width = 0;
  /// The width of the one MLP that the shared experts form.
  int shared_width = 0;
  /// The width of the space that the routed experts work in, where their sum is normed. 0: they work on the hidden
  /// state.
  int latent = 0;
  bool normalise = true;
  float scale = 1;
  /// Whether the routed experts are stored as MXFP4.
  bool packed = false;

  friend bool operator==(const MoeConfig&, const MoeConfig&) = default;
};

/// An MoE layer's sizes on one rank.
struct MoeShard {
  MoeShard(const MoeConfig& sizes, Shard shard)
      : config(sizes),
        experts(shard.heads(config.experts)),
        shared(shard.part(config.shared_width)),
        latent(shard.part(config.latent)) {}

  void add_weights(const LayerTable& layer) const;

  MoeConfig config;
  /// A rank holds whole experts, so that their tensors load as they are stored.
  Range experts;
  Range shared;
  /// This rank's inputs of `routed_expert_up_proj`.
  Range latent;
};

struct MoeActivations {
  static MoeActivations allocate(Arena& arena, const MoeShard& shard, int hidden, int rows);
  MoeActivations first_rows(int rows) const;

  Matrix<float> scores;
  Matrix<Choice> choices;
  int32_t* starts = nullptr;

  // A row for each choice, since all of a pass's may fall to this rank.
  MlpActivations experts;
  Matrix<Bf16> expert_rows;  // the experts' inputs, then their outputs

  Matrix<Bf16> latent;  // only if the experts work in one
  Matrix<Bf16> normed_latent;
  Matrix<Bf16> routed;
  MlpActivations shared;
};

/// A mixture of experts. Every rank routes every row, and runs the experts that it holds.
class Moe {
 public:
  Moe(const MoeShard& shard, const Weights& weights, int layer, GateFunction gate, float epsilon);

  /// `out` is this rank's term of the output.
  void forward(Operations& ops, Group& group, const Rows& rows, Matrix<const Bf16> in, const MoeActivations& a,
               Matrix<Bf16> out) const;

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
