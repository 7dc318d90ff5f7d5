#include "runtime/engine/round_plan.h"

#include <algorithm>
#include <bit>

namespace dspark {
namespace {

/// Up to 8 requests, a round costs little more than one. Beyond, padding wastes at most a third.
int next_bucket(int requests) {
  return requests < 8 ? 2 * requests : requests + static_cast<int>(std::bit_floor(static_cast<unsigned>(requests))) / 2;
}

}  // namespace

std::vector<int> size_buckets(int most) {
  std::vector<int> sizes{1};
  while (sizes.back() < most) sizes.push_back(std::min(next_bucket(sizes.back()), most));
  return sizes;
}

std::vector<RoundShape> round_shapes(int max_batch, int draft_tokens, int max_context_rows) {
  std::vector<RoundShape> shapes;
  for (const int requests : size_buckets(max_batch)) {
    for (const int rows_each : {0, ceil_div(draft_tokens + 1, 2), draft_tokens + 1}) {
      const RoundShape shape{.context_rows = std::min(requests * rows_each, max_context_rows), .requests = requests};
      if (shapes.empty() || shape != shapes.back()) shapes.push_back(shape);
    }
  }
  return shapes;
}

std::optional<RoundShape> fitting_shape(const std::vector<RoundShape>& shapes, RoundShape needed) {
  const auto bucket = std::ranges::lower_bound(shapes, needed.requests, {}, &RoundShape::requests);
  for (auto shape = bucket; shape != shapes.end() && shape->requests == bucket->requests; ++shape) {
    if (shape->context_rows >= needed.context_rows) return *shape;
  }
  return std::nullopt;
}

}  // namespace dspark
