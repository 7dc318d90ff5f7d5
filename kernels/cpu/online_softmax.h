#pragma once

#include "kernels/cpu/floats.h"
#include "kernels/cpu/gemm.h"

namespace dspark::cpu {

/// Attention for a tile of queries, taken a page of keys at a time.
class OnlineSoftmax {
 public:
  OnlineSoftmax(int queries, int value_width, float scale);

  /// `visible(query)` says which of these keys it sees, and may reach past both ends.
  void absorb(Matrix<const float> queries, Matrix<const float> keys, Matrix<const float> values, const auto& visible) {
    const Floats scores(queries.rows, keys.rows);
    add_product_transposed(queries, keys, scores.view());
    for (int query = 0; query < queries.rows; ++query) {
      weigh(query, scores.row(query), intersection({0, keys.rows}, visible(query)));
    }
    add_product(scores.view(), values, output_.view());
  }
  /// A query that saw no key gives zeros.
  void finish(int query, Bf16* out) const;

 private:
  struct Row {
    float max;
    float sum;
  };

  /// Turns scores into probabilities that are not yet normalised, and rescales what the query has summed so far.
  void weigh(int query, std::span<float> scores, Range seen);

  float scale_;
  Scratch<Row> rows_;
  Floats output_;
};

}  // namespace dspark::cpu
