#pragma once

#include "kernels/arena.h"
#include "kernels/ops/add_norm.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/rope_and_cache.h"
#include "model/layers/blocks.h"
#include "model/layers/mla_shape.h"
#include "model/weights/weights.h"

namespace dspark {

struct MlaActivations {
  struct Needs {
    WeightFormat format = WeightFormat::kBf16;
    /// The zero columns before o_proj's first head.
    int value_padding = 0;
    bool batch_invariant = false;
    bool output_gate = false;
  };

  /// `shape` is a rank's, padded.
  static MlaActivations allocate(Arena& arena, const MlaShape& shape, int rows, Needs needs);
  MlaActivations first_rows(int rows) const;

  Matrix<Bf16> latents;  // the query's, if it has one, then the cache row's
  Activation<Bf16> query_latent;
  Matrix<Bf16> queries;
  Matrix<Bf16> absorbed_queries;
  Matrix<Bf16> attended;
  Matrix<Bf16> values;                   // after the padding
  Matrix<Bf16> gates;                    // only with an output gate
  std::byte* attention_parts = nullptr;  // only under batch invariance
};

/// Multi-head latent attention in its absorbed form, for this rank's heads: the key projection moves onto the query
/// and the value projection onto the output, so that all heads attend to the cache rows themselves.
class Mla {
 public:
  /// What a drafter's layers and a target's do not have in common.
  struct Config {
    int cache_layer = 0;
    float scale = 1;
    bool causal = false;
    Rope rope;
    Weight to_latents;
    Norm query_norm;
    Norm latent_norm;
  };

  Mla(const Weights& weights, int layer, const Config& config);

  /// Leaves each head's output in `a.values`. Writes the blocks' own cache rows.
  void attend(Operations& ops, const Cache& caches, const Blocks& blocks, Activation<const Bf16> in,
              const MlaActivations& a) const;
  /// From those to this rank's term of the layer's output.
  void project(Operations& ops, const MlaActivations& a, Matrix<Bf16> out) const {
    ops.run(Linear{a.values, output_, out});
  }

  /// The columns of `a.values` that the heads write.
  Matrix<Bf16> head_values(const MlaActivations& a) const {
    return a.values.columns({a.values.cols - to_values_.groups * to_values_.outputs, a.values.cols});
  }

 private:
  Config own_;
  Weight to_queries_;
  Weight absorb_keys_;
  Weight to_values_;
  Weight output_;
};

}  // namespace dspark
