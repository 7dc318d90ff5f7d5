#include "model/layers/kda.h"

#include <vector>

#include "kernels/ops/overlap.h"

namespace dspark {
namespace {

/// What the delta rule reads besides its projections, in fp32.
void add_kda_parameters(const LayerTable& layer, const KdaShard& shard) {
  const KdaConfig& kda = shard.config;
  const int total = kda.heads * kda.width;
  const Axis channels = part(total, shard.channels);
  std::vector<Slice> taps;
  for (const char* module : {"self_attn.q_conv1d", "self_attn.k_conv1d", "self_attn.v_conv1d"}) {
    taps.push_back({layer.weight(module), channels, whole(kConvolutionTaps), true, {{total, 1, kConvolutionTaps}}});
  }
  layer.add_floats("conv1d", taps);
  layer.add_floats("dt_bias", {{{layer.prefix + "self_attn.dt_bias"}, {}, channels}});
  // K3 pads its 96 values with zeros.
  const Shapes per_head{{1, 1, kda.heads, 1}, {kda.heads}, {round_up(kda.heads, 128)}};
  layer.add_floats("A_log", {{{layer.prefix + "self_attn.A_log"}, {}, part(kda.heads, shard.heads), false, per_head}});
  layer.add_floats("o_norm", {vector_slice(layer.weight("self_attn.o_norm"), kda.width)});
}

void add_kda_gates(const LayerTable& layer, const KdaShard& shard) {
  const KdaConfig& kda = shard.config;
  const Axis hidden = whole(layer.hidden);
  const Axis rank = whole(kda.width);
  const Axis channels = part(kda.heads * kda.width, shard.channels);
  WeightSpec gates{.name = "gates_proj", .layer = layer.index};
  if (shard.low_rank_gate) {
    gates.slices.push_back({layer.weight("self_attn.g_a_proj"), rank, hidden});
    layer.add("g_b_proj", {{layer.weight("self_attn.g_b_proj"), channels, rank}});
  } else {
    gates.slices.push_back({layer.weight("self_attn.g_proj"), channels, hidden});
  }
  gates.slices.push_back({layer.weight("self_attn.b_proj"), part(kda.heads, shard.heads), hidden});

  layer.add("f_b_proj", {{layer.weight("self_attn.f_b_proj"), channels, rank}});
  if (shard.low_rank_forget) {
    gates.slices.push_back({layer.weight("self_attn.f_a_proj"), rank, hidden});
  } else {
    layer.add("f_a_proj", {{layer.weight("self_attn.f_a_proj"), rank, hidden, true}});
    gates.composed = {.rows = shard.forget.size(), .left = "f_b_proj", .right = "f_a_proj"};
  }
  layer.table.push_back(gates);
}

}  // namespace

KdaShard::KdaShard(const KdaConfig& sizes, Shard shard, const Options& options)
    : config(sizes),
      format(options.format),
      heads(shard.heads(config.heads)),
      channels{heads.begin * config.width, heads.end * config.width},
      padding(padding_before(channels.begin, format)),
      overlap_gates(options.overlap_gates),
      low_rank_gate(!config.full_rank_gate),
      low_rank_forget(options.low_rank_forget),
      gate{0, low_rank_gate ? config.width : channels.size()},
      beta{gate.end, gate.end + padded(heads)},
      forget{beta.end, beta.end + (low_rank_forget ? config.width : channels.size())} {}

void KdaShard::add_weights(const LayerTable& layer) const {
  const Axis hidden = whole(layer.hidden);
  Axis own = part(config.heads * config.width, channels);
  std::vector<Slice> qkv;
  for (const char* module : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}) {
    qkv.push_back({layer.weight(module), own, hidden});
  }
  layer.add("qkv_proj", qkv, format);
  add_kda_gates(layer, *this);
  add_kda_parameters(layer, *this);
  own.padding = padding;
  layer.add("o_proj", {{layer.weight("self_attn.o_proj"), hidden, own}}, format);
}

KdaActivations KdaActivations::allocate(Arena& arena, const KdaShard& shard, int rows) {
  const auto of_width = [&](int cols) { return arena.matrix<Bf16>(rows, cols); };
  const int channels = shard.channels.size();
  return {.qkv = of_width(3 * channels),
          .gates = of_width(shard.forget.end),
          .forget = of_width(shard.low_rank_forget ? channels : 0),
          .gate = of_width(shard.low_rank_gate ? channels : 0),
          .values = of_width(shard.padding + channels)};
}

KdaActivations KdaActivations::first_rows(int rows) const {
  KdaActivations a = *this;
  a.qkv.rows = a.gates.rows = a.forget.rows = a.gate.rows = a.values.rows = rows;
  return a;
}

Kda::Kda(const KdaShard& shard, const Weights& weights, int layer, int place, float epsilon)
    : shard_(shard),
      to_qkv_(weights.linear("qkv_proj", layer)),
      to_gates_(weights.linear("gates_proj", layer)),
      to_forget_(weights.linear("f_b_proj", layer)),
      to_gate_(weights.linear_if(shard.low_rank_gate, "g_b_proj", layer)),
      rule_{.layer = place,
            .convolution = weights.floats("conv1d", layer),
            .forget_bias = weights.floats("dt_bias", layer).data,
            .log_rates = weights.floats("A_log", layer).data,
            .lower_bound = shard.config.lower_bound,
            .norm_weight = weights.floats("o_norm", layer).data,
            .norm_epsilon = epsilon},
      output_(weights.linear("o_proj", layer)) {}

void Kda::project(Operations& ops, const Activation<Bf16>& in, const KdaActivations& a) const {
  std::vector<Linear> gates{{in, to_gates_, a.gates}};
  if (shard_.low_rank_forget) gates.push_back({a.gates.columns(shard_.forget), to_forget_, a.forget});
  if (shard_.low_rank_gate) gates.push_back({a.gates.columns(shard_.gate), to_gate_, a.gate});
  const Linear qkv{in, to_qkv_, a.qkv};
  if (shard_.overlap_gates) {
    ops.run(Overlap{gates, [&] {
                      if (in.fp8) ops.run(Quantise{in, in.fp8});
                      ops.run(qkv);
                    }});
  } else {
    for (const Linear& gemm : gates) ops.run(gemm);
    ops.run(qkv);
  }
}

void Kda::forward(Operations& ops, const KdaPass& pass, const Activation<Bf16>& in, const KdaActivations& a,
                  Matrix<Bf16> out) const {
  project(ops, in, a);
  DeltaAttention rule = rule_;
  rule.form = pass.form;
  rule.segments = pass.segments;
  rule.memory = pass.memory;
  rule.qkv = a.qkv;
  rule.forget = shard_.low_rank_forget ? a.forget : a.gates.columns(shard_.forget);
  rule.beta = a.gates.columns(shard_.beta);
  rule.gate = shard_.low_rank_gate ? a.gate : a.gates.columns(shard_.gate);
  rule.out = a.values.columns({shard_.padding, a.values.cols});
  ops.run(rule);
  ops.run(Linear{a.values, output_, out});
}

}  // namespace dspark
