#pragma once

#include "kernels/arena.h"
#include "kernels/ops/delta_attention.h"
#include "model/layers/layer_table.h"
#include "model/weights/shard.h"
#include "model/weights/weights.h"

namespace dspark {

/// Kimi Delta Attention.
struct KdaConfig {
  int heads = 0;
  /// The head dimension, which is also the gates' rank.
  int width = 0;
  /// The least logarithm of a decay. 0: none.
  float lower_bound = 0;
  bool full_rank_gate = false;

  friend bool operator==(const KdaConfig&, const KdaConfig&) = default;
};

/// A KDA layer's sizes on one rank.
struct KdaShard {
  struct Options {
    WeightFormat format = WeightFormat::kBf16;
    bool overlap_gates = true;
    bool low_rank_forget = true;
  };

  KdaShard(const KdaConfig& sizes, Shard shard, const Options& options);

  void add_weights(const LayerTable& layer) const;

  KdaConfig config;
  WeightFormat format;
  Range heads;
  /// This rank's channels of the queries, as of the keys, the values and the gates.
  Range channels;
  /// The zero columns before o_proj's first head.
  int padding;
  bool overlap_gates;
  /// One GEMM gives all three gates, in these columns. Of a low-rank gate it gives the latent.
  bool low_rank_gate;
  bool low_rank_forget;
  Range gate;
  Range beta;
  Range forget;
};

/// What KDA runs over, in place of a cache and blocks.
struct KdaPass {
  DeltaMemory memory;
  DeltaForm form = DeltaForm::kRecurrent;
  /// One for each request.
  Segments segments;
};

struct KdaActivations {
  static KdaActivations allocate(Arena& arena, const KdaShard& shard, int rows);
  KdaActivations first_rows(int rows) const;

  Matrix<Bf16> qkv;
  Matrix<Bf16> gates;
  Matrix<Bf16> forget;  // only if it has a low rank
  Matrix<Bf16> gate;    // likewise
  Matrix<Bf16> values;  // after KdaShard::padding zeros
};

/// Kimi Delta Attention, for this rank's heads.
class Kda {
 public:
  /// `place` counts the KDA layers before it.
  Kda(const KdaShard& shard, const Weights& weights, int layer, int place, float epsilon);

  /// `out` is this rank's term of the output. With overlapped gates, it writes `in`'s FP8 form itself.
  void forward(Operations& ops, const KdaPass& pass, const Activation<Bf16>& in, const KdaActivations& a,
               Matrix<Bf16> out) const;

 private:
  void project(Operations& ops, const Activation<Bf16>& in, const KdaActivations& a) const;

  KdaShard shard_;
  Weight to_qkv_;
  Weight to_gates_;
  Weight to_forget_;
  Weight to_gate_;
  /// With only what no pass changes.
  DeltaAttention rule_;
  Weight output_;
};

}  // namespace dspark
