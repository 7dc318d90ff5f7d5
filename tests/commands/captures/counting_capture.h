#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "dspark/drafter.h"
#include "model/drafter/drafter_config.h"
#include "tests/support/safetensors_writer.h"

namespace dspark::test {

/// All that captures are checked against: two taps of width four.
inline DrafterConfig two_tap_config() {
  return {.vocabulary = 1000, .max_positions = 250, .tap_layers = {1, 3}, .tap_width = 4};
}

/// A capture whose token t is `first_token` + t. Every tap of row t is t, and a last state, in a third slot, is -1.
inline TensorMap counting_capture(int length, int first_token = 0, FloatType type = FloatType::kBf16, int slots = 2) {
  std::vector<int64_t> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first_token);
  std::vector<float> states;
  for (int row = 0; row < length; ++row) {
    for (int slot = 0; slot < slots; ++slot) states.insert(states.end(), 4, static_cast<float>(slot < 2 ? row : -1));
  }
  return {{"token_ids", raw_tensor("I64", {length}, tokens)},
          {"hidden_states", float_tensor(type, {length, slots, 4}, states)}};
}

/// One row of `taps`, as a drafter reads it.
inline std::vector<float> tap_row(const Taps& taps, int row) {
  std::vector<Bf16> values(static_cast<size_t>(taps.taps) * taps.width);
  convert_to_bf16(static_cast<const std::byte*>(taps.data) + row * taps.stride() * size_of(taps.type), taps.type,
                  values);
  std::vector<float> floats(values.size());
  std::ranges::transform(values, floats.begin(), [](Bf16 value) { return to_float(value); });
  return floats;
}

}  // namespace dspark::test
