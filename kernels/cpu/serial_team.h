#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <type_traits>

#include "kernels/candidate.h"

namespace dspark::cpu {

/// One thread as the team of kernels/operations.h.
struct SerialTeam {
  static bool leads() { return true; }
  static void sync() {}

  static void for_each(int count, const auto& visit) {
    for (int i = 0; i < count; ++i) visit(i);
  }

  static auto sum(int count, const auto& term) {
    using Value = decltype(term(0));
    std::conditional_t<std::is_floating_point_v<Value>, double, Value> total = 0;
    for (int i = 0; i < count; ++i) total += term(i);
    return static_cast<Value>(total);
  }

  static void for_each_of(const auto* values, int count, const auto& visit) {
    for_each(count, [&](int i) { visit(i, values[i]); });
  }

  static Candidate max(int count, const auto& term) {
    Candidate best = 0;
    for (int i = 0; i < count; ++i) best = std::max(best, term(i));
    return best;
  }

  static int compact(int count, const auto& keep, const auto& visit) {
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      if (keep(i)) visit(kept++, i);
    }
    return kept;
  }

  static uint64_t add(uint64_t& total, uint64_t term) { return std::atomic_ref(total).fetch_add(term); }

  static void raise(Candidate& best, Candidate candidate) {
    const std::atomic_ref shared(best);
    for (Candidate seen = shared; seen < candidate && !shared.compare_exchange_weak(seen, candidate);) {
    }
  }
};

}  // namespace dspark::cpu
