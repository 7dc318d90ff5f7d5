// A warp takes one layer's cache row, or one head's query, of one row of the batch.

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 8;

__device__ void rotate(const RotateAndCache& op, int position, const Bf16* in, Bf16* out) {
  const Rotation& rotation = op.rotation;
  for (int pair = lane(); pair < rotation.pairs; pair += kWarpSize) {
    const float a = rotation.amplitude * widen(in[rotation.first(pair)]);
    const float b = rotation.amplitude * widen(in[rotation.second(pair)]);
    // Whole turns are dropped in fp64; the fraction that is left suits fp32.
    const double turns = rotation.turns[pair] * position;
    float sine;
    float cosine;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &sine, &cosine);
    out[rotation.first(pair)] = narrow(a * cosine - b * sine);
    out[rotation.second(pair)] = narrow(b * cosine + a * sine);
  }
  const int padding = 2 * rotation.pairs + lane();
  if (padding < op.cache.rope_width) out[padding] = {};
}

/// All loads come before the first store, so that they are in flight together.
__device__ void write_cache_row(const RotateAndCache& op, int row, int layer) {
  constexpr int kVectors = kMaxGpuLatentWidth / (kWarpSize * kVectorWidth);
  const int width = op.cache.latent_width;
  const Bf16* in = op.latents.row(row) + layer * op.cache.row_width();
  const int slot = op.rows.slots[row];
  const int position = op.rows.positions[row];
  Floats values[kVectors];
  float squares = 0;
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int col = (v * kWarpSize + lane()) * kVectorWidth;
    const Floats latent = Floats::of(col < width ? load_vector(in + col) : Vector{});
    values[v] = latent * Floats::of(col < width ? load_vector(op.norm.gain + layer * width + col) : Vector{});
    squares += latent.dot(latent);
  }
  if (slot < 0) return;

  Bf16* out = op.cache.row(layer, slot);
  rotate(op, position, in + width, out + width);
  const float scale = inverse_rms(warp_sum(squares), op.norm);
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int col = (v * kWarpSize + lane()) * kVectorWidth;
    if (col < width) store_vector(out + col, (values[v] * scale).rounded());
  }
}

__global__ __launch_bounds__(kWarps* kWarpSize) void rotate_and_cache_kernel(const RotateAndCache op) {
  const auto row = static_cast<int>(blockIdx.x);
  const int task = static_cast<int>(blockIdx.y) * kWarps + warp();
  const int head = task - op.cache.layers;
  if (head < 0) {
    const int width = op.cache.latent_width;
    prefetch_to_l2(op.norm.gain + task * width + lane() * width / kWarpSize);
    prefetch_to_l2(op.rotation.turns + lane() % op.rotation.pairs);
  }
  begin_short_kernel();
  if (head < 0) {
    write_cache_row(op, row, task);
  } else if (head < op.heads) {
    rotate(op, op.rows.positions[row], op.query(row, head), op.rotated_query(row, head));
  }
}

}  // namespace

void rotate_and_cache(const Stream& stream, const RotateAndCache& op) {
  const Grid grid{dim3(op.rows.count, ceil_div(op.cache.layers + op.heads, kWarps)), kWarps * kWarpSize};
  launch(stream, rotate_and_cache_kernel, grid, op);
}

}  // namespace dspark::cuda
