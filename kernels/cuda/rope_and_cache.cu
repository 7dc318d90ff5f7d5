// A warp takes one layer's cache row, or a few heads' queries, of one row of the batch.

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/common/rotor.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 6;
constexpr int kHeadsPerWarp = 4;

/// The angles cost more than applying them, so a warp shares them between a few keys or queries.
template <int kCount>
__device__ void rotate(const RopeAndCache& op, int position, const Bf16* const (&in)[kCount],
                       Bf16* const (&out)[kCount]) {
  const Rope& rope = op.rope;
  if (rope.turns == nullptr) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      for (int col = lane(); col < op.cache.rope_width; col += kWarpSize) out[i][col] = in[i][col];
    }
    return;
  }
  for (int pair = lane(); pair < rope.pairs; pair += kWarpSize) {
    Bf16 pairs[kCount][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      pairs[i][0] = in[i][rope.first(pair)];
      pairs[i][1] = in[i][rope.second(pair)];
    }
    const Rotor rotor(rope, pair, position);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float2 turned = rotor({widen(pairs[i][0]), widen(pairs[i][1])});
      out[i][rope.first(pair)] = narrow(turned.x);
      out[i][rope.second(pair)] = narrow(turned.y);
    }
  }
  const int padding = 2 * rope.pairs + lane();
  if (padding >= op.cache.rope_width) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) out[i][padding] = {};
}

/// Past the last head, it repeats.
__device__ void rotate_queries(const RopeAndCache& op, int row, int first_head) {
  const Bf16* in[kHeadsPerWarp];
  Bf16* out[kHeadsPerWarp];
#pragma unroll
  for (int i = 0; i < kHeadsPerWarp; ++i) {
    const int head = min(first_head + i, op.heads - 1);
    in[i] = op.query(row, head);
    out[i] = op.rotated_query(row, head);
  }
  rotate(op, op.rows.positions[row], in, out);
}

/// Half a warp holds a run of the latent.
__device__ void write_latent(const LatentCache& cache, const LatentRow& out, int col, Vector latent) {
  if (cache.format == CacheFormat::kBf16) {
    if (col < cache.latent_width) store_vector(out.latent() + col, latent);
    return;
  }
  const Floats values = Floats::of(latent);
  const float scale = cache_scale(largest_magnitude<kLanesPerRun>(values));
  if (col >= cache.latent_width) return;
  *reinterpret_cast<uint2*>(out.quants() + col) =
      encode_e4m3(values.with(values, [scale](float value, float /*same*/) { return value / scale; }));
  if (col % kScaleRun == 0) out.scales[col / kScaleRun] = scale;
}

/// All loads come before the first store, so that they are in flight together.
__device__ void write_cache_row(const RopeAndCache& op, int row, int layer) {
  constexpr int kVectors = kMaxGpuLatentWidth / (kWarpSize * kVectorWidth);
  const auto column = [](int v) { return (v * kWarpSize + lane()) * kVectorWidth; };
  const int width = op.cache.latent_width;
  const Bf16* in = op.latents.row(row) + layer * op.cache.row_width();
  const CachedLayer home = op.cache.place(layer);
  const int slot = op.rows.slot(home.table, row);
  const int position = op.rows.positions[row];
  Vector latent[kVectors];
#pragma unroll
  for (int v = 0; v < kVectors; ++v) latent[v] = column(v) < width ? load_vector(in + column(v)) : Vector{};
  if (slot < 0) return;

  const LatentRow out = op.cache.row(slot, home);
  rotate<1>(op, position, {in + width}, {out.key});
#pragma unroll
  for (int v = 0; v < kVectors; ++v) write_latent(op.cache, out, column(v), latent[v]);
}

__global__ __launch_bounds__(kWarps* kWarpSize) void rope_and_cache_kernel(const RopeAndCache op) {
  const auto row = static_cast<int>(blockIdx.x);
  const int task = static_cast<int>(blockIdx.y) * kWarps + warp();
  const int head = (task - op.cache.layers) * kHeadsPerWarp;
  if (head < 0 && lane() < op.rope.pairs) prefetch_to_l2(op.rope.turns + lane());
  begin_short_kernel();
  if (head < 0) {
    write_cache_row(op, row, task);
  } else if (head < op.heads) {
    rotate_queries(op, row, head);
  }
}

}  // namespace

void rope_and_cache(const Stream& stream, const RopeAndCache& op) {
  const int tasks = op.cache.layers + ceil_div(op.heads, kHeadsPerWarp);
  const Grid grid{dim3(op.rows.count, ceil_div(tasks, kWarps)), kWarps * kWarpSize};
  launch(stream, rope_and_cache_kernel, grid, op);
}

}  // namespace dspark::cuda
