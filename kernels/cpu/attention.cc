#include "kernels/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/quants.h"

namespace dspark::cpu {
namespace {

/// One query's softmax, taken a page at a time.
struct RunningSoftmax {
  float max = -std::numeric_limits<float>::infinity();
  float sum = 0;

  /// Turns the first `visible` scores into weights and the rest into zeros, and rescales what was summed so far.
  void absorb(std::span<float> scores, int visible, float scale, std::span<float> output) {
    std::ranges::fill(scores.subspan(visible), 0.0F);
    if (visible == 0) return;
    const float new_max = std::max(max, *std::ranges::max_element(scores.first(visible)));
    const float decay = std::exp(scale * (max - new_max));
    for (float& value : output) value *= decay;
    sum *= decay;
    max = new_max;
    for (float& score : scores.first(visible)) {
      score = std::exp(scale * (score - max));
      sum += score;
    }
  }
};

void attend(const Attention& op, const Sgemm& sgemm, int request, Range queries) {
  const Cache& cache = op.cache;
  const int length = op.sequences.lengths[request];
  const int32_t* pages = op.sequences.pages + op.sequences.page_starts[request];
  const int64_t first_query = int64_t{request} * op.query_rows() + queries.begin;

  const Floats q({op.queries + first_query * cache.row_width(), queries.size(), cache.row_width()});
  const Floats output(queries.size(), cache.latent_width);
  std::vector<RunningSoftmax> softmax(queries.size());
  for (int first_key = 0; first_key < length; first_key += kPageSize) {
    const int count = std::min(kPageSize, length - first_key);
    const Floats keys(count, cache.row_width());
    for (int i = 0; i < count; ++i) decode(cache, pages[first_key / kPageSize] * kPageSize + i, keys.row(i));
    const Floats scores(queries.size(), count);
    sgemm.add_transposed(q.view(), keys.view(), scores.view());
    for (int i = 0; i < queries.size(); ++i) {
      const int visible = std::clamp(op.visible_keys(length, queries.begin + i) - first_key, 0, count);
      softmax[i].absorb(scores.row(i), visible, op.scale, output.row(i));
    }
    sgemm.add(scores.view(), keys.view().columns({0, cache.latent_width}), output.view());
  }

  for (int i = 0; i < queries.size(); ++i) {
    for (float& value : output.row(i)) value = length == 0 ? 0 : value / softmax[i].sum;
    write_rounded(output.row(i), op.out + (first_query + i) * cache.latent_width);
  }
}

}  // namespace

void CpuDevice::run(const Attention& op) {
  constexpr int kTileRows = 32;
  const int tiles = ceil_div(op.query_rows(), kTileRows);
  parallel_for(threads_, op.sequences.count * tiles,
               [&](int task) { attend(op, sgemm_, task / tiles, even_part(op.query_rows(), task % tiles, tiles)); });
}

}  // namespace dspark::cpu
