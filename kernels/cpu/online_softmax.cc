#include "kernels/cpu/online_softmax.h"

#include <algorithm>
#include <cmath>

namespace dspark::cpu {

void OnlineSoftmax::absorb(const Sgemm& sgemm, Matrix<const float> queries, Matrix<const float> keys,
                           Matrix<const float> values, const std::function<Range(int)>& visible) {
  const Floats scores(queries.rows, keys.rows);
  sgemm.add_transposed(queries, keys, scores.view());
  for (int query = 0; query < queries.rows; ++query) {
    const Range seen = intersection({0, keys.rows}, visible(query));
    const std::span<float> row = scores.row(query);
    std::ranges::fill(row.first(seen.begin), 0.0F);
    std::ranges::fill(row.subspan(seen.end), 0.0F);
    if (seen.size() > 0) exponentiate(query, row.subspan(seen.begin, seen.size()));
  }
  sgemm.add(scores.view(), values, output_.view());
}

void OnlineSoftmax::exponentiate(int query, std::span<float> scores) {
  auto& [max, sum] = rows_[query];
  const float new_max = std::max(max, std::ranges::max(scores));
  const float rescale = std::exp(scale_ * (max - new_max));
  for (float& value : output_.row(query)) value *= rescale;
  sum *= rescale;
  max = new_max;
  for (float& score : scores) {
    score = std::exp(scale_ * (score - max));
    sum += score;
  }
}

void OnlineSoftmax::finish(int query, Bf16* out) const {
  const float sum = rows_[query].sum;
  for (float& value : output_.row(query)) value = sum == 0 ? 0 : value / sum;
  write_rounded(output_.row(query), out);
}

}  // namespace dspark::cpu
