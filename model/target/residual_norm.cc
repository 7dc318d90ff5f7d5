#include "model/target/residual_norm.h"

#include "kernels/ops/mix_residuals.h"

namespace dspark {
namespace {

/// Which running sum holds the output of the last of so many sublayers. Sum 0 starts with the embedding.
int sum_after(int sublayers, const TargetConfig& config) {
  return config.residual_block == 0 ? 0 : ceil_div(sublayers, 2 * config.residual_block);
}

}  // namespace

StreamActivations StreamActivations::allocate(Arena& arena, const TargetConfig& config, const TargetShape& shape,
                                              int rows) {
  const auto of_width = [&](int cols) { return arena.matrix<Bf16>(rows, cols); };
  const bool fp8 = shape.attention_format == WeightFormat::kFp8;
  return {.partial = of_width(shape.hidden),
          .sums = of_width((sum_after(2 * config.depth(), config) + 1) * shape.hidden),
          .mixed = of_width(config.residual_block > 0 ? shape.hidden : 0),
          .normed = {of_width(shape.hidden), fp8 ? arena.fp8_rows(rows, shape.hidden) : Fp8Rows{}}};
}

StreamActivations StreamActivations::first_rows(int rows) const {
  return {partial.first_rows(rows), sums.first_rows(rows), mixed.first_rows(rows), normed.resized(rows)};
}

ResidualNorm ResidualNorm::before_attention(const TargetParts& parts, int layer) {
  const bool quantised_later = parts.config.layers[layer].kda && parts.shape.kda.overlap_gates;
  return {parts, 2 * layer, parts.norm("input_layernorm", layer, parts.config.hidden),
          parts.weights.matrix_if(parts.config.residual_block > 0, "self_attention_res", layer), !quantised_later};
}

ResidualNorm ResidualNorm::before_mlp(const TargetParts& parts, int layer) {
  return {parts, 2 * layer + 1, parts.norm("post_attention_layernorm", layer, parts.config.hidden),
          parts.weights.matrix_if(parts.config.residual_block > 0, "mlp_res", layer), false};
}

ResidualNorm ResidualNorm::before_head(const TargetParts& parts) {
  return {parts, 2 * parts.config.depth(), parts.norm("final_norm", kNoLayer, parts.config.hidden),
          parts.weights.matrix_if(parts.config.residual_block > 0, "output_attn_res"), false};
}

ResidualNorm::ResidualNorm(const TargetParts& parts, int earlier, const Norm& norm, Matrix<const Bf16> query,
                           bool quantises)
    : norm_(norm), query_(query), quantises_(quantises) {
  const int sum = sum_after(earlier, parts.config);
  columns_ = {sum * parts.shape.hidden, (sum + 1) * parts.shape.hidden};
  starts_sum_ = earlier == 0 || sum != sum_after(earlier - 1, parts.config);
}

void ResidualNorm::forward(const TargetPass& pass, const StreamActivations& a) const {
  Epilogue epilogue{
      .residual = a.sums.columns(columns_), .starts_residual = starts_sum_, .norm = norm_, .out = a.normed};
  if (!quantises_) epilogue.out.fp8 = {};
  if (query_) {
    pass.group.sum(a.partial);
    pass.ops.run(MixResiduals{a.partial, a.sums.columns({0, columns_.begin}), query_, a.mixed, epilogue});
  } else {
    pass.group.reduce(a.partial, epilogue);
  }
}

Matrix<const Bf16> ResidualNorm::tap(TapKind kind, const StreamActivations& a) const {
  return (query_ && kind == TapKind::kAttnRes ? a.mixed : a.sums.columns(columns_)).columns({0, norm_.width});
}

}  // namespace dspark
