#include <algorithm>
#include <bit>

#include "kernels/cuda/common/attention_merge.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;
/// In a large batch, no request has more.
constexpr int kPartsAtOnce = 2;
/// Smaller shares cost more in shuffles than they save in trips to memory.
constexpr int kPartsPerLane = 4;

__device__ Range of_lane(Range range, int source) {
  return {__shfl_sync(kWholeWarp, range.begin, source), __shfl_sync(kWholeWarp, range.end, source)};
}

/// A row of blocks takes several requests if they outnumber the workers, since most then have nothing to merge. Finding
/// that out takes several divisions, so each lane does so for one request.
__global__ __launch_bounds__(kThreads, 4) void merge_attention_kernel(const KeySplit split, const QueryRows query_rows,
                                                                      const Matrix<Bf16> out, int team_size,
                                                                      int requests_each) {
  let_successor_start();
  const auto thread = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  const int offset = thread / team_size * kVectorWidth;
  const int first = static_cast<int>(blockIdx.y) * requests_each;
  const bool has_request = lane() < min(requests_each, split.sequences.count - first);
  const Range own_sharers = has_request ? split.sharers_of(first + lane()) : Range{};
  const Range own_rows = has_request ? query_rows.of(first + lane()) : Range{};
  wait_for_predecessor();

  for (unsigned left = __ballot_sync(kWholeWarp, has_request && own_sharers.size() != 1); left != 0; left &= left - 1) {
    const int source = __ffs(static_cast<int>(left)) - 1;
    const Range sharers = of_lane(own_sharers, source);
    const Range rows = of_lane(own_rows, source);
    const bool real = offset < rows.size() * out.cols;
    const Vector merged = merge_parts<kPartsAtOnce>(split, first + source, real ? sharers : Range{}, offset, team_size);
    if (real && thread % team_size == 0)
      store_vector(out.row(rows.begin + offset / out.cols) + offset % out.cols, merged);
  }
}

}  // namespace

void merge_attention(const Stream& stream, const KeySplit& split, QueryRows rows, Matrix<Bf16> out) {
  const int requests = split.sequences.count;
  const auto usual_parts =
      static_cast<unsigned>(split.fixed_sharers != 0 ? split.fixed_sharers : split.workers / requests);
  const auto team_size = static_cast<int>(std::clamp(std::bit_floor(usual_parts / kPartsPerLane), 1U, 16U));
  const int threads = split.query_rows * split.value_width / kVectorWidth * team_size;
  const int requests_each = split.fixed_sharers != 0 ? 1 : std::min(ceil_div(requests, split.workers), kWarpSize);
  launch(stream, merge_attention_kernel,
         {dim3(ceil_div(threads, kThreads), ceil_div(requests, requests_each)), kThreads}, split, rows, out, team_size,
         requests_each);
}

}  // namespace dspark::cuda
