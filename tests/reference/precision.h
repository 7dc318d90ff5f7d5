#pragma once

#include <cstdint>

#include "tests/reference/quantisation.h"

namespace dspark::reference {

/// Where the reference departs from float64.
struct Precision {
  enum class Weights : uint8_t { kAsStored, kFp8, kMxfp4 };

  Weights weights = Weights::kAsStored;
  /// Whether a GEMM's input is FP8, as it is beside FP8 weights.
  bool fp8_inputs = weights == Weights::kFp8;
  bool fp8_cache = false;
  /// They split the heads, and so the runs of o_proj's input.
  int ranks = 1;
  /// Whether every value that the product keeps in memory is rounded to bf16.
  bool stores_bf16 = false;

  friend bool operator==(const Precision&, const Precision&) = default;

  Matrix weight(const Matrix& w) const {
    return weights == Weights::kFp8 ? as_fp8_tiles(w) : weights == Weights::kMxfp4 ? as_mxfp4(w) : w;
  }
  Matrix stored(const Matrix& x) const { return stores_bf16 ? as_bf16(x) : x; }
  /// A norm quantises what it computed. Anything else is rounded first.
  Matrix normed_input(const Matrix& x) const { return fp8_inputs ? as_fp8_runs(x) : stored(x); }
  Matrix input(const Matrix& x) const { return fp8_inputs ? as_fp8_runs(as_bf16(x)) : stored(x); }
  /// MLA's latents are rounded before they are quantised. A GQA head's keys or values are not.
  Matrix cached_latents(const Matrix& x) const { return cached_head(fp8_cache ? as_bf16(x) : x); }
  /// A code times its scale is an fp32 product, which often lands on a tie of bf16.
  Matrix cached_head(const Matrix& x) const { return stored(fp8_cache ? as_fp32(as_fp8_cached(x)) : x); }

  Precision of_markov_head() const { return weights == Weights::kMxfp4 ? Precision{Weights::kFp8} : *this; }
};

}  // namespace dspark::reference
