#include "kernels/cpu/online_softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {

OnlineSoftmax::OnlineSoftmax(int queries, int value_width, float scale)
    : scale_(scale), rows_(queries), output_(queries, value_width) {
  for (Row& row : rows_) row.max = -std::numeric_limits<float>::infinity();
}

void OnlineSoftmax::weigh(int query, std::span<float> scores, Range seen) {
  std::ranges::fill(scores.first(seen.begin), 0.0F);
  std::ranges::fill(scores.subspan(seen.end), 0.0F);
  if (seen.size() == 0) return;
  scores = scores.subspan(seen.begin, seen.size());

  const auto [old_max, old_sum] = rows_[query];
  const float max = std::max(old_max, std::ranges::max(scores));
  const float rescale = std::exp(scale_ * (old_max - max));
  for (float& value : output_.row(query)) value *= rescale;
  for (float& score : scores) score = scale_ * (score - max);
  exponentiate(scores);
  rows_[query] = {max, std::accumulate(scores.begin(), scores.end(), old_sum * rescale)};
}

void OnlineSoftmax::finish(int query, Bf16* out) const {
  const float sum = rows_[query].sum;
  for (float& value : output_.row(query)) value = sum == 0 ? 0 : value / sum;
  write_rounded(output_.row(query), out);
}

}  // namespace dspark::cpu
