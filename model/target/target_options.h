#pragma once

#include <cstdint>

#include "base/names.h"
#include "kernels/weight.h"

namespace dspark {

/// kFp8 quantises attention's projections at load. Gates, MLPs and the LM head stay as they are stored.
enum class TargetWeights : uint8_t { kStored, kFp8 };
template <>
inline constexpr std::array kNames<TargetWeights>{"stored", "fp8"};

/// KDA's forget gate is stored as two factors. Composing them at load saves a small GEMM, and adds a large matrix.
enum class ForgetGate : uint8_t { kLowRank, kComposed };
template <>
inline constexpr std::array kNames<ForgetGate>{"low_rank", "composed"};

/// The `target` keys that only a running target reads. A drafter reads the other two.
struct TargetOptions {
  TargetWeights weights = TargetWeights::kStored;
  ForgetGate forget_gate = ForgetGate::kLowRank;
  /// Whether KDA's gates are projected on a second stream, beside the quantiser and the QKV GEMM.
  bool overlap_gates = true;
  /// Seeded noise in place of every tensor, so that only config.json is read.
  bool random_weights = false;

  WeightFormat attention_format() const {
    return weights == TargetWeights::kFp8 ? WeightFormat::kFp8 : WeightFormat::kBf16;
  }
};

}  // namespace dspark
