#pragma once

#include <compare>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "kernels/device.h"

namespace dspark {

/// The sizes that a pass is padded to. They are all that its graph depends on.
struct PassShape {
  bool samples = false;
  int requests = 0;
  /// In all: a drafter's context rows, or a target's rows.
  int rows = 0;

  friend auto operator<=>(PassShape, PassShape) = default;
};

/// 1, 2, 4, 8, 12, 16, 24 and so on, ending with `most`.
std::vector<int> size_buckets(int most);

/// A model's passes, captured at a few shapes.
class GraphCache {
 public:
  /// Replaces them all. Ranks do so at about the same time: capturing a collective may have to reach the others.
  void capture(Device& device, std::span<const PassShape> shapes, const std::function<void(PassShape)>& enqueue);

  /// The least shape that holds `needed`. Rows never push a pass into a larger batch bucket.
  std::optional<PassShape> fitting(PassShape needed) const;
  void launch(PassShape shape) const { graphs_.at(shape)(); }

 private:
  std::map<PassShape, Work> graphs_;
};

}  // namespace dspark
