#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/sgemm.h"

namespace dspark::cpu {

/// Attention for a tile of queries, taken a page of keys at a time.
class OnlineSoftmax {
 public:
  OnlineSoftmax(int queries, int value_width, float scale)
      : scale_(scale), rows_(queries), output_(queries, value_width) {}

  /// `visible(query)` says which of these keys it sees, and may reach past both ends.
  void absorb(const Sgemm& sgemm, Matrix<const float> queries, Matrix<const float> keys, Matrix<const float> values,
              const std::function<Range(int)>& visible);
  /// A query that saw no key gives zeros.
  void finish(int query, Bf16* out) const;

 private:
  struct Row {
    float max = -std::numeric_limits<float>::infinity();
    float sum = 0;
  };

  /// Turns scores into probabilities that are not yet normalised, and rescales what the query has summed so far.
  void exponentiate(int query, std::span<float> scores);

  float scale_;
  std::vector<Row> rows_;
  Floats output_;
};

}  // namespace dspark::cpu
