#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace dspark::test {

/// Whose code saved a GQA drafter.
enum class Trainer : uint8_t { kSpeculators, kDeepSpec, kSpecForge, kZlab };
inline constexpr std::array kTrainers{Trainer::kSpeculators, Trainer::kDeepSpec, Trainer::kSpecForge, Trainer::kZlab};

/// The config.json of a tiny GQA drafter that drafts 7 tokens from the target's layers 1, 3 and 6. `changes` are as for
/// `with_changes`, all at the top level: each key is then moved to where this trainer keeps it.
std::string gqa_config(Trainer trainer, std::string_view changes = "");

/// `changes` that give a drafter a layer for each letter: 's' slides under `window`, and 'f' is full.
std::string sliding_layers(std::string_view letters, int window);

}  // namespace dspark::test
