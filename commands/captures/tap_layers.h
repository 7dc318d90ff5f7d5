#pragma once

#include <array>
#include <string>

#include "base/json.h"
#include "model/drafter/drafter_config.h"

namespace dspark {

/// A key under which a capture may record its layers, and what that key adds to the drafter's ids.
struct TapLayerKey {
  const char* name;
  int offset;
};
inline constexpr TapLayerKey kDrafterLayerKey{"target_layer_ids", 0};
inline constexpr std::array<TapLayerKey, 2> kTapLayerKeys{{kDrafterLayerKey, {"eagle_aux_hidden_state_layer_ids", 1}}};

/// Refuses `recorded` ids that are not the drafter's, with both lists and the likely cause. If the capture holds the
/// target's last state after its taps, one more id may follow them.
void check_tap_layers(const JsonValue& recorded, const TapLayerKey& key, bool has_last_state,
                      const DrafterConfig& config, const std::string& source);

}  // namespace dspark
