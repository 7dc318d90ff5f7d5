#include "commands/captures/tap_layers.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <span>
#include <vector>

#include "base/error.h"

namespace dspark {

void check_tap_layers(const JsonValue& recorded, const TapLayerKey& key, bool has_last_state,
                      const DrafterConfig& config, const std::string& source) {
  constexpr int64_t kMaxLayer = 1 << 20;
  constexpr size_t kMaxIds = 2048;
  if (recorded.raw().size() > kMaxIds) recorded.reject(fmt::format("the drafter has {} taps", config.taps()));
  const std::vector<int64_t> ids = recorded.integers(-1, kMaxLayer);
  std::span<const int64_t> taps = ids;
  if (has_last_state && std::ssize(ids) == config.taps() + 1) taps = taps.first(config.taps());

  const auto needed = [&](int error) {
    std::vector<int> layers = config.tap_layers;
    for (int& layer : layers) layer += key.offset + error;
    return layers;
  };
  if (std::ranges::equal(taps, needed(0))) return;

  const char* cause = "it was probably captured for another drafter";
  if (std::ranges::equal(taps, needed(1)) || std::ranges::equal(taps, needed(-1))) {
    cause = "each is off by one: vLLM counts layers from 1, and the drafter's config from 0";
  } else if (std::ranges::is_permutation(taps, needed(0))) {
    cause = "its taps are in another order";
  }
  refuse("{}: {} is [{}], but the drafter needs [{}]{}; {}", source, key.name, fmt::join(ids, ", "),
         fmt::join(needed(0), ", "),
         key.offset == 0 ? "" : fmt::format(" for its target_layer_ids [{}]", fmt::join(config.tap_layers, ", ")),
         cause);
}

}  // namespace dspark
