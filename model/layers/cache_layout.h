#pragma once

#include <vector>

#include "kernels/attention.h"

namespace dspark {

/// How a model's attention layers share a pool of pages, as in vLLM's hybrid cache: layers that reach equally far back
/// form groups of one size, each with a page table of its own, so any free page serves any group. Where all layers
/// reach equally far, there is one table.
class CacheLayout {
 public:
  struct Layer {
    /// Among the model's layers.
    int index = 0;
    AttentionMask mask;
  };

  explicit CacheLayout(std::vector<Layer> layers);

  /// Table by table. Weights that are stacked over the layers have this order too.
  const std::vector<Layer>& layers() const { return layers_; }
  /// In `layers()`.
  int place_of(int index) const;
  int layers_per_page() const { return layers_per_page_; }
  /// For each table, the most context rows that its layers see. There is always one.
  const std::vector<int>& windows() const { return windows_; }
  int tables() const { return static_cast<int>(windows_.size()); }

 private:
  std::vector<Layer> layers_;
  int layers_per_page_ = 0;
  std::vector<int> windows_;
};

}  // namespace dspark
