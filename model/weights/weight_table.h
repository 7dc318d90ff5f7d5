#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/integers.h"
#include "kernels/weight.h"

namespace dspark {

/// Consecutive rows or columns of a weight that stand for consecutive ones of a stored tensor.
struct Span {
  Range places;
  /// The other places hold zeros.
  Range kept;
  /// From a place to its stored index.
  int shift = 0;

  Range stored() const { return places.moved(shift); }
  Range places_of(Range indices) const { return indices.moved(-shift); }
  Span part(Range range) const {
    const Range common = intersection(places, range);
    return {common, intersection(common, kept), shift};
  }
};

/// One dimension of a stored tensor, and the runs of it that a rank keeps. In memory they follow one another, each
/// padded with zeros to the kernels' vector width.
struct Axis {
  /// 0: the tensor is a vector, and this is its one row.
  int extent = 0;
  std::vector<Range> runs{{0, 1}};
  /// Zeros before the first run, which put it on the grid.
  int padding = 0;
  /// What is quantised as one matrix. Tiles and blocks count from its beginning, whatever a rank keeps.
  Range grid{0, std::max(extent, 1)};

  /// The runs, joined where nothing parts them, if the first place is this one.
  std::vector<Span> spans(int first_place = 0) const;
  int room() const { return spans().back().places.end; }
  int place_in_tile(int index) const { return (index - grid.begin) % kScaleRun; }
};

Axis whole(int extent);
Axis part(int extent, Range kept);
/// A part that is quantised as a matrix of its own.
Axis lone_part(int extent, Range kept);
/// `count` repeats, such as heads, of sections of these widths. All sections of the `kept` repeats are kept.
Axis sections(const std::vector<int>& widths, int count = 1, Range kept = {0, 1});

/// Where a checkpoint may keep a tensor.
struct TensorName {
  std::string name;
  /// What some exporters call it.
  std::string alias;
  /// Its names in the target's checkpoint, if that may supply it.
  std::vector<std::string> in_target;
  /// Those that stand in for them if the target ties its LM head to its embedding.
  std::vector<std::string> in_tied_target;
};

using Shapes = std::vector<std::vector<int64_t>>;

/// What one rank keeps of one stored tensor.
struct Slice {
  TensorName tensor;
  Axis rows;
  Axis cols;
  bool transposed = false;
  /// Those that it may be stored in, if that is not just as rows and columns. A longer vector's end is not read.
  Shapes shapes;

  Shapes stored_shapes() const;
  const Axis& held_rows() const { return transposed ? cols : rows; }
  const Axis& held_cols() const { return transposed ? rows : cols; }
};

inline constexpr int kNoLayer = -1;

/// Rows that are stored nowhere: left right^T, of two bf16 weights of the same layer.
struct Composition {
  int rows = 0;
  const char* left = nullptr;
  const char* right = nullptr;
};

/// One matrix in a rank's memory: slices stacked by rows, which form `groups` equal matrices.
struct WeightSpec {
  const char* name = nullptr;
  int layer = kNoLayer;
  std::vector<Slice> slices;
  int groups = 1;
  /// Whether each rank reads tensors of its own for it, as for experts, and not its part of the same ones.
  bool own_tensors = false;
  /// Whether a round reads only a few of its rows.
  bool lookup = false;
  /// If it is quantised, each slice's columns are one span that begins on the grid.
  WeightFormat format = WeightFormat::kBf16;
  /// For kInt8, the bf16 weight of the same layer that it is made from.
  const char* copy_of = nullptr;
  /// These follow the slices' rows, in bf16.
  Composition composed;
  /// For a few parameters that bf16 is too coarse for. Each axis is one run, and rows are not padded.
  bool fp32 = false;
  /// Whether the caller supplies the rows, so that none are loaded.
  bool lent = false;
  /// The caller's rows on the device, if they are read where they lie.
  const Bf16* in_place = nullptr;

  int rows() const;
  int cols() const { return slices.front().held_cols().room(); }
  /// A view with no memory behind it.
  Weight layout() const;
  /// With its scales, and a copy's error norms.
  int64_t bytes() const;
};

/// All that a rank holds of a model. Checking, loading, random weights and `plan` read nothing else.
using WeightTable = std::vector<WeightSpec>;

int64_t bytes_of(const WeightTable& table);

}  // namespace dspark
