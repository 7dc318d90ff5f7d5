#pragma once

#include "dspark/drafter.h"
#include "kernels/arena.h"

namespace dspark {

/// Refuses taps, called `what`, in memory that the device cannot read.
void check_reachable(const Taps& taps, const Device& device, const char* what);

/// Brings taps, of any type and from either memory, into the device's bf16 rows where they wait for the next pass.
class TapStage {
 public:
  /// Each tap takes its padded width in `rows`.
  TapStage(Matrix<Bf16> rows, Device& device, int threads);

  /// Enqueues the copy of `source` rows of `taps` to the rows from `first` on, which no copy in flight may use.
  void put(const Taps& taps, Range source, int first);

 private:
  Matrix<Bf16> rows_;
  Device& device_;
  int threads_;
  Arena arena_;
  Matrix<Bf16> host_rows_;
};

}  // namespace dspark
