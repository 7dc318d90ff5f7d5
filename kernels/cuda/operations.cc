// Which kernel runs each operation. The choice depends only on the shape, the GPU model and the stream's settings.

#include <algorithm>

#include "base/error.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/linear_tiling.h"
#include "kernels/cuda/hopper/wide_tiling.h"
#include "kernels/cuda/kernels.h"
#include "kernels/ops/overlap.h"

namespace dspark::cuda {
namespace {

bool is_quantised_first(const Linear& op) {
  return op.weight.format == WeightFormat::kFp8 && !op.in.fp8 && op.in_group_stride() == 0 && !op.routing &&
         op.in.rows > kMostRowsQuantisedInGemm;
}

/// Whether a kernel of hopper/ may be used that adds in another order than its GEMM for few rows.
bool may_reorder_on_hopper(const Stream& stream) { return stream.hopper && !stream.batch_invariant; }

bool is_for_wide_linear(const Stream& stream, const Linear& op, bool gated) {
  return may_reorder_on_hopper(stream) && hopper::suits_wide_linear(stream, op, gated);
}
bool is_for_head_linear(const Stream& stream, const Linear& op) {
  return may_reorder_on_hopper(stream) && hopper::suits_head_linear(op) && !hopper::is_small(stream, op);
}
bool is_for_tiled_linear(const Stream& stream, const Linear& op) {
  return !stream.hopper && !stream.batch_invariant && op.weight.is_quantised() && !op.routing &&
         op.in.rows > kMaxFewRows;
}

/// In place of tiled_linear(): for so many rows, cuBLASLt's speed makes up for writing the operands out in bf16 first.
bool is_dequantised_first(const Linear& op) {
  // A quarter of the scratch memory then holds a tile of the weights.
  constexpr int kMostInputs = 65'536;
  return op.weight.format != WeightFormat::kInt8 && op.in_group_stride() == 0 && op.in.rows > kMostRowsKeptQuantised &&
         op.weight.inputs <= kMostInputs;
}

}  // namespace

bool CudaDevice::is_for_blas(const Linear& op) {
  if (stream_.batch_invariant || op.routing) return false;
  if (!stream_.hopper) return op.in.rows > kMaxFewRows && !op.weight.is_quantised();
  return !hopper::beats_blas(stream_, op) && blas_->can_run(op);
}

void CudaDevice::run_own_kernel(const Linear& op, std::optional<GateFunction> gate) const {
  (stream_.hopper ? hopper::linear : linear)(stream_, op, gate, scratch_);
}

/// The quantised values lie in the scratch memory, in pieces if they do not fit.
void CudaDevice::quantise_and_run(const Linear& op) {
  const int64_t row_bytes = op.weight.runs() * (kScaleRun + int64_t{sizeof(float)});
  const auto pieces = static_cast<int>(ceil_div(op.in.rows * row_bytes, kScratchBytes - 4 * row_bytes));
  const int most = round_up(ceil_div(op.in.rows, pieces), 4);
  auto* scales = reinterpret_cast<float*>(scratch_ + int64_t{most} * op.weight.runs() * kScaleRun);
  for (Range rows; rows.end < op.in.rows;) {
    rows = {rows.end, std::min(rows.end + most, op.in.rows)};
    const Quantise quantised{op.in.row_range(rows),
                             Fp8Rows::at(reinterpret_cast<E4m3*>(scratch_), scales, rows.size(), op.in.cols)};
    run(quantised);
    run_as_given({{quantised.in, quantised.out}, op.weight, op.out.row_range(rows)});
  }
}

/// An FP8 input's bf16 values take up to three quarters of the scratch memory, in pieces if they do not fit.
void CudaDevice::dequantise_and_run(const Linear& op) {
  const Matrix<Bf16> scratch{reinterpret_cast<Bf16*>(scratch_),
                             static_cast<int>(kScratchBytes / sizeof(Bf16) / op.weight.inputs), op.weight.inputs};
  if (op.weight.format != WeightFormat::kFp8) {
    run_with_bf16_weights(op, scratch);
    return;
  }
  const int pieces = ceil_div(op.in.rows, scratch.rows * 3 / 4);
  for (int piece = 0; piece < pieces; ++piece) {
    const Range rows = even_part(op.in.rows, piece, pieces);
    const Matrix<Bf16> in = scratch.first_rows(rows.size());
    dequantise_input(stream_, {op.in.piece(rows), op.weight}, in);
    run_with_bf16_weights({in, op.weight, op.out.row_range(rows)}, scratch.row_range({in.rows, scratch.rows}));
  }
}

/// They go through `room`, a piece of the outputs at a time.
void CudaDevice::run_with_bf16_weights(const Linear& op, Matrix<Bf16> room) {
  constexpr int kBlasTile = 256;
  const Weight& weight = op.weight;
  for (int group = 0; group < weight.groups; ++group) {
    for (Range outputs; outputs.end < weight.outputs;) {
      outputs = {outputs.end, std::min(outputs.end + room.rows / kBlasTile * kBlasTile, weight.outputs)};
      const Matrix<Bf16> piece = room.first_rows(outputs.size());
      dequantise_weight(stream_, weight.only(group).rows(outputs), piece);
      blas_->run(
          {op.in, {piece.data, piece.rows, piece.cols}, op.out.columns(outputs.moved(group * op.out_group_stride()))});
    }
  }
}

void CudaDevice::run_as_given(const Linear& op) {
  if (is_for_wide_linear(stream_, op, false)) {
    const Range wide{0, hopper::rows_for_wide_linear(stream_, op)};
    const Range rest{wide.end, op.in.rows};
    hopper::wide_linear(stream_, {op.in.piece(wide), op.weight, op.out.row_range(wide)}, {});
    if (rest.size() > 0) run_own_kernel({op.in.piece(rest), op.weight, op.out.row_range(rest)});
  } else if (is_for_head_linear(stream_, op)) {
    hopper::head_linear(stream_, op);
  } else if (is_for_blas(op)) {
    blas_->run(op);
  } else {
    run_own_kernel(op);
  }
}

void CudaDevice::run(const Linear& op) {
  if (!is_for_tiled_linear(stream_, op)) {
    is_quantised_first(op) ? quantise_and_run(op) : run_as_given(op);
  } else if (is_dequantised_first(op)) {
    dequantise_and_run(op);
  } else {
    tiled_linear(stream_, op, workspace_, {scratch_, kScratchBytes});
  }
}

void CudaDevice::run(const GatedLinear& op) {
  const Linear fused{op.in, op.weight, op.out, op.routing};
  const Linear unfused{op.in, op.weight, op.scratch, op.routing};
  const bool wide = is_for_wide_linear(stream_, fused, true);
  // Our kernels cannot write quantised values: a block may have only half a run of gated outputs, too few to know their
  // scale.
  if (op.out.fp8 || is_for_tiled_linear(stream_, unfused) || (!wide && is_for_blas(unfused))) {
    run(unfused);
    gate(stream_, op.gate, op.scratch, op.out);
  } else if (wide) {
    hopper::wide_linear(stream_, fused, op.gate);
  } else {
    run_own_kernel(fused, op.gate);
  }
}

void CudaDevice::run(const Overlap& op) {
  // The workspace and the scratch memory are the main stream's. A GEMM that needs them fills the GPU anyway.
  if (std::ranges::any_of(op.aside, [&](const Linear& gemm) { return is_for_blas(gemm); })) {
    for (const Linear& gemm : op.aside) run(gemm);
    op.main();
    return;
  }
  if (!side_) side_.emplace(stream_);
  const Stream& side = side_->fork();
  for (const Linear& gemm : op.aside) (side.hopper ? hopper::linear : linear)(side, gemm, {}, nullptr);
  op.main();
  side_->join();
}

void CudaDevice::deal_keys(KeySplit& split, int most_workers, int fixed_sharers, std::byte* fixed_parts) const {
  if (!stream_.batch_invariant) {
    split.deal_evenly(most_workers, scratch_);
    return;
  }
  if (fixed_parts == nullptr) fail("batch-invariant attention has no room for its parts");
  split.deal_in_turn(fixed_sharers, most_workers, fixed_parts);
}

KeySplit CudaDevice::attend_in_parts(const MlaAttention& op) {
  const int width = op.cache.latent_width;
  MlaLaunch split{{op.sequences, op.rows.most * op.heads, width}, op};
  // With many queries, a part costs more to write and merge than a second page to score.
  split.least_pages = op.sequences.count * split.query_rows >= 4 * kQueryTile ? 2 : 1;
  deal_keys(split, stream_.sm_count / split.query_tiles(), fixed_mla_parts(op.heads), op.fixed_parts);
  const bool published_shape = width == kMaxGpuLatentWidth && op.cache.row_width() == kMaxGpuCacheRowWidth;
  (stream_.hopper && published_shape ? hopper::mla_attention : mla_attention)(stream_, split);
  return split;
}

void CudaDevice::run(const MlaAttention& op) {
  merge_attention(stream_, attend_in_parts(op), op.rows,
                  {op.out, op.sequences.count * op.rows.most, op.heads * op.cache.latent_width});
}

void CudaDevice::run(const MlaQueries& op) {
  may_reorder_on_hopper(stream_) && hopper::suits_mla_queries(op) ? hopper::mla_queries(stream_, op)
                                                                  : op.run_steps(*this);
}

void CudaDevice::run(const MlaValues& op) {
  if (may_reorder_on_hopper(stream_) && hopper::suits_mla_values(op)) {
    hopper::mla_values(stream_, attend_in_parts(op.attention), op.to_values);
  } else {
    op.run_steps(*this);
  }
}

void CudaDevice::run(const GqaAttention& op) {
  const int width = op.cache.head_dim;
  const bool on_hopper = stream_.hopper && op.cache.format == CacheFormat::kBf16 && (width == 64 || width == 128);
  GqaLaunch split{{op.sequences, op.rows.most * op.heads.heads, width}, op};
  if (!op.is_prefill) {
    const int blocks = stream_.sm_count * (on_hopper ? hopper::kGqaBlocksPerSm : portable_gqa_blocks_per_sm(width));
    deal_keys(split, blocks / split.blocks_per_worker(kQueryTile), fixed_gqa_parts(op.cache.heads), op.fixed_parts);
  }
  (on_hopper ? hopper::gqa_attention : gqa_attention)(stream_, split);
  if (!op.is_prefill) merge_attention(stream_, split, op.rows, op.out);
}

void CudaDevice::run(const MarkovChain& op) {
  if (stream_.hopper && op.projection.inputs == hopper::kMarkovRank) {
    hopper::markov_chain(stream_, op, markov_barrier_);
  } else {
    markov_chain(stream_, op);
  }
}

}  // namespace dspark::cuda
