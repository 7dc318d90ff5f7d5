// Copies as kernels. Unlike a graph's copy node, a kernel can overlap its neighbours, and can carry what it writes.

#include <algorithm>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

/// Within the 4 KB of a kernel's parameters.
struct Patches {
  static constexpr int kMost = 500;
  Patch all[kMost];
};

__global__ void patch_kernel(int32_t* words, const __grid_constant__ Patches patches, int count) {
  begin_short_kernel();
  for (auto i = static_cast<int>(threadIdx.x); i < count; i += kThreads)
    words[patches.all[i].index] = patches.all[i].value;
}

__global__ void copy_kernel(Matrix<uint64_t> to, Matrix<const uint64_t> from) {
  begin_short_kernel();
  const auto col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  if (col < from.cols) to.row(blockIdx.x)[col] = from.row(blockIdx.x)[col];
}

}  // namespace

void copy(const Stream& stream, Matrix<uint64_t> to, Matrix<const uint64_t> from) {
  launch(stream, copy_kernel, {dim3(from.rows, ceil_div(from.cols, kThreads)), kThreads}, to, from);
}

void patch(const Stream& stream, int32_t* words, std::span<const Patch> patches) {
  for (Patches some; !patches.empty();) {
    const size_t count = std::min<size_t>(patches.size(), Patches::kMost);
    std::copy_n(patches.begin(), count, some.all);
    launch(stream, patch_kernel, {dim3(1), kThreads}, words, some, static_cast<int>(count));
    patches = patches.subspan(count);
  }
}

}  // namespace dspark::cuda
