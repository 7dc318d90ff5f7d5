#include "kernels/cpu/vector_math.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_math.cc"
#include <hwy/foreach_target.h>
// Each target needs these again.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dspark::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void widen(const Bf16* values, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = to_float(values[i]);
}

void write_rounded(std::span<const float> values, Bf16* out) {
  for (size_t i = 0; i < values.size(); ++i) out[i] = to_bf16(values[i]);
}

Candidate best_of(std::span<const float> scores, int32_t first_token, Candidate best) {
  const hn::ScalableTag<float> d;
  const auto count = static_cast<int>(scores.size());
  const int lanes = hn::MaxLanes(d);
  auto to_beat = hn::Set(d, score_of(best));
  for (int first = 0; first < count; first += lanes) {
    // Few vectors reach the best so far. A NaN fails this test, and so does the score of no candidate.
    if (first + lanes <= count && hn::AllTrue(d, hn::LoadU(d, &scores[first]) < to_beat)) continue;
    for (int i = first; i < std::min(first + lanes, count); ++i) {
      best = std::max(best, make_candidate(scores[i], first_token + i));
    }
    to_beat = hn::Set(d, score_of(best));
  }
  return best;
}

HWY_INLINE void exponentiate_vector(float* values) {
  const hn::ScalableTag<float> d;
  const auto x = hn::LoadU(d, values);
  hn::StoreU(hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, hn::Min(x, hn::Set(d, 88.0F)))), d, values);
}

void exponentiate(std::span<float> values) {
  constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<float>());
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) exponentiate_vector(values.data());
  if (values.empty()) return;
  std::array<float, kLanes> rest{};
  std::ranges::copy(values, rest.begin());
  exponentiate_vector(rest.data());
  std::copy_n(rest.begin(), values.size(), values.begin());
}

uint32_t digest(std::span<const Bf16> values) {
  constexpr size_t kPrefetchWords = 4096;
  const hn::ScalableTag<uint32_t> d;
  const auto* words = reinterpret_cast<const uint32_t*>(values.data());
  const size_t count = values.size() / 2;
  auto sums = hn::Zero(d);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    __builtin_prefetch(words + i + kPrefetchWords, /*rw=*/0, /*locality=*/2);
    sums += hn::LoadU(d, words + i);
  }
  // GCC's AVX-512 SumOfLanes adds as int, which overflows.
  std::array<uint32_t, hn::MaxLanes(d)> lanes{};
  hn::StoreU(sums, d, lanes.data());
  uint32_t sum = 0;
  for (const uint32_t lane : lanes) sum += lane;
  for (const Bf16 value : values.subspan(2 * i)) sum += value.bits;
  return sum;
}

}  // namespace
}  // namespace dspark::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dspark::cpu {

HWY_EXPORT(widen);
HWY_EXPORT(write_rounded);
HWY_EXPORT(best_of);
HWY_EXPORT(exponentiate);
HWY_EXPORT(digest);

void widen(const Bf16* values, int count, float* out) { HWY_DYNAMIC_DISPATCH(widen)(values, count, out); }
void write_rounded(std::span<const float> values, Bf16* out) { HWY_DYNAMIC_DISPATCH(write_rounded)(values, out); }
Candidate best_of(std::span<const float> scores, int32_t first_token, Candidate best) {
  return HWY_DYNAMIC_DISPATCH(best_of)(scores, first_token, best);
}
void exponentiate(std::span<float> values) { HWY_DYNAMIC_DISPATCH(exponentiate)(values); }
uint32_t digest(std::span<const Bf16> values) { return HWY_DYNAMIC_DISPATCH(digest)(values); }

}  // namespace dspark::cpu
#endif
