#include "model/target/kda.h"

#include <vector>

#include "kernels/ops/overlap.h"

namespace dspark {

KdaActivations KdaActivations::allocate(Arena& arena, const KdaShape& shape, int rows) {
  const auto of_width = [&](int cols) { return arena.matrix<Bf16>(rows, cols); };
  const int channels = shape.channels.size();
  return {.qkv = of_width(3 * channels),
          .gates = of_width(shape.forget.end),
          .forget = of_width(shape.low_rank_forget ? channels : 0),
          .gate = of_width(shape.low_rank_gate ? channels : 0),
          .values = of_width(shape.padding + channels)};
}

KdaActivations KdaActivations::first_rows(int rows) const {
  KdaActivations a = *this;
  a.qkv.rows = a.gates.rows = a.forget.rows = a.gate.rows = a.values.rows = rows;
  return a;
}

Kda::Kda(const TargetParts& parts, int layer)
    : shape_(parts.shape.kda),
      to_qkv_(parts.weights.linear("qkv_proj", layer)),
      to_gates_(parts.weights.linear("gates_proj", layer)),
      to_forget_(parts.weights.linear("f_b_proj", layer)),
      to_gate_(parts.weights.linear("g_b_proj", layer)),
      rule_{.layer = parts.config.kda_layers(layer),
            .convolution = parts.weights.floats("conv1d", layer),
            .forget_bias = parts.weights.floats("dt_bias", layer).data,
            .log_rates = parts.weights.floats("A_log", layer).data,
            .lower_bound = parts.config.kda.lower_bound,
            .norm_weight = parts.weights.floats("o_norm", layer).data,
            .norm_epsilon = parts.config.norm_epsilon},
      output_(parts.weights.linear("o_proj", layer)) {}

void Kda::project(Operations& ops, const Activation<Bf16>& in, const KdaActivations& a) const {
  std::vector<Linear> gates{{in, to_gates_, a.gates}};
  if (shape_.low_rank_forget) gates.push_back({a.gates.columns(shape_.forget), to_forget_, a.forget});
  if (shape_.low_rank_gate) gates.push_back({a.gates.columns(shape_.gate), to_gate_, a.gate});
  const Linear qkv{in, to_qkv_, a.qkv};
  if (shape_.overlap_gates) {
    ops.run(Overlap{gates, [&] {
                      if (in.fp8) ops.run(Quantise{in, in.fp8});
                      ops.run(qkv);
                    }});
  } else {
    for (const Linear& gemm : gates) ops.run(gemm);
    ops.run(qkv);
  }
}

void Kda::forward(const TargetPass& pass, const Activation<Bf16>& in, const KdaActivations& a, Matrix<Bf16> out) const {
  project(pass.ops, in, a);
  DeltaAttention rule = rule_;
  rule.form = pass.form;
  rule.segments = pass.segments;
  rule.memory = pass.memory;
  rule.qkv = a.qkv;
  rule.forget = shape_.low_rank_forget ? a.forget : a.gates.columns(shape_.forget);
  rule.beta = a.gates.columns(shape_.beta);
  rule.gate = shape_.low_rank_gate ? a.gate : a.gates.columns(shape_.gate);
  rule.out = a.values.columns({shape_.padding, a.values.cols});
  pass.ops.run(rule);
  pass.ops.run(Linear{a.values, output_, out});
}

}  // namespace dspark
