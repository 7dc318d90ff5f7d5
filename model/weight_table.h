#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/integers.h"

namespace dspark {

/// One dimension of a stored tensor, and the runs of it that a rank keeps. In memory they follow one another, each
/// padded with zeros to the kernels' vector width.
struct Axis {
  /// 0: the tensor is a vector, and this is its one row.
  int extent = 0;
  std::vector<Range> runs{{0, 1}};

  int room(Range run) const;
  int room() const;
};

Axis whole(int extent);
Axis part(int extent, Range kept);
/// `count` repeats, such as heads, of sections of these widths. All sections of the `kept` repeats are kept.
Axis sections(const std::vector<int>& widths, int count = 1, Range kept = {0, 1});

/// Where a checkpoint may keep a tensor.
struct TensorName {
  std::string name;
  /// What some exporters call it.
  std::string alias;
  /// Its names in the target's checkpoint, if that may supply it.
  std::vector<std::string> in_target;
};

/// What one rank keeps of one stored tensor.
struct Slice {
  TensorName tensor;
  Axis rows;
  Axis cols;
  bool transposed = false;

  std::vector<int64_t> stored_shape() const;
  const Axis& resident_rows() const { return transposed ? cols : rows; }
  const Axis& resident_cols() const { return transposed ? rows : cols; }
};

inline constexpr int kNoLayer = -1;

/// One bf16 matrix in a rank's memory: slices stacked by rows, which form `groups` equal matrices.
struct Resident {
  const char* name = nullptr;
  int layer = kNoLayer;
  std::vector<Slice> slices;
  int groups = 1;
  /// Whether a round reads only a few of its rows.
  bool lookup = false;

  int rows() const;
  int cols() const { return slices.front().resident_cols().room(); }
  int64_t bytes() const { return int64_t{2} * rows() * cols(); }
};

/// All that a rank holds of a model. Checking, loading, random weights and `plan` read nothing else.
using WeightTable = std::vector<Resident>;

}  // namespace dspark
