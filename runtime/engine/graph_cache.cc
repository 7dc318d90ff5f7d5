#include "runtime/engine/graph_cache.h"

#include <algorithm>
#include <bit>

namespace dspark {
namespace {

/// Up to 8 requests, a pass costs little more than one. Beyond, padding wastes at most a third.
int next_bucket(int size) {
  return size < 8 ? 2 * size : size + static_cast<int>(std::bit_floor(static_cast<unsigned>(size))) / 2;
}

}  // namespace

std::vector<int> size_buckets(int most) {
  std::vector<int> sizes{1};
  while (sizes.back() < most) sizes.push_back(std::min(next_bucket(sizes.back()), most));
  return sizes;
}

void GraphCache::capture(Device& device, std::span<const PassShape> shapes,
                         const std::function<void(PassShape)>& enqueue) {
  graphs_.clear();
  for (const PassShape shape : shapes) {
    if (!graphs_.contains(shape)) graphs_[shape] = device.capture_graph([enqueue, shape] { enqueue(shape); });
  }
}

std::optional<PassShape> GraphCache::fitting(PassShape needed) const {
  const auto bucket = graphs_.lower_bound({needed.samples, needed.requests});
  if (bucket == graphs_.end()) return std::nullopt;
  needed.requests = bucket->first.requests;
  const auto found = graphs_.lower_bound(needed);
  const bool fits =
      found != graphs_.end() && found->first.samples == needed.samples && found->first.requests == needed.requests;
  return fits ? std::optional(found->first) : std::nullopt;
}

}  // namespace dspark
