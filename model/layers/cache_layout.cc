#include "model/layers/cache_layout.h"

#include <algorithm>
#include <numeric>

namespace dspark {

CacheLayout::CacheLayout(std::vector<Layer> layers) : layers_(std::move(layers)) {
  const auto reach = [](const Layer& layer) { return layer.mask.reach(); };
  std::ranges::stable_sort(layers_, {}, reach);
  for (const Layer& layer : layers_) {
    layers_per_page_ = std::gcd(layers_per_page_, static_cast<int>(std::ranges::count(layers_, reach(layer), reach)));
  }
  for (size_t first = 0; first < layers_.size(); first += layers_per_page_) windows_.push_back(reach(layers_[first]));
  if (windows_.empty()) windows_.push_back(kNoWindow);
}

int CacheLayout::place_of(int index) const {
  return static_cast<int>(std::ranges::find(layers_, index, &Layer::index) - layers_.begin());
}

}  // namespace dspark
