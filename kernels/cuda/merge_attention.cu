#include <algorithm>
#include <bit>

#include "kernels/cuda/common/attention_merge.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPartsAtOnce = 4;

/// A row of blocks takes several requests if they outnumber the workers, since most then have nothing to merge.
__global__ __launch_bounds__(kThreads) void merge_attention_kernel(const KeySplit split, const QueryRows query_rows,
                                                                   const Matrix<Bf16> out, int team_size,
                                                                   int requests_each) {
  let_successor_start();
  const auto thread = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  const int offset = thread / team_size * kVectorWidth;
  const int first = static_cast<int>(blockIdx.y) * requests_each;
  for (int request = first; request < min(first + requests_each, split.sequences.count); ++request) {
    const Range sharers = split.sharers_of(request);
    const Range rows = query_rows.of(request);
    wait_for_predecessor();
    if (sharers.size() == 1) continue;

    const bool real = offset < rows.size() * out.cols;
    const Vector merged = merge_parts<kPartsAtOnce>(split, request, real ? sharers : Range{}, offset, team_size);
    if (real && thread % team_size == 0)
      store_vector(out.row(rows.begin + offset / out.cols) + offset % out.cols, merged);
  }
}

}  // namespace

void merge_attention(const Stream& stream, const KeySplit& split, QueryRows rows, Matrix<Bf16> out) {
  const auto usual_parts =
      static_cast<unsigned>(split.fixed_sharers != 0 ? split.fixed_sharers : split.workers / split.sequences.count);
  const auto team_size = static_cast<int>(std::clamp(std::bit_floor(usual_parts / kPartsAtOnce), 1U, 16U));
  const int threads = split.query_rows * split.value_width / kVectorWidth * team_size;
  const int requests = split.sequences.count;
  const int requests_each = split.fixed_sharers != 0 ? 1 : ceil_div(requests, split.workers);
  launch(stream, merge_attention_kernel,
         {dim3(ceil_div(threads, kThreads), ceil_div(requests, requests_each)), kThreads}, split, rows, out, team_size,
         requests_each);
}

}  // namespace dspark::cuda
