#pragma once

#include <cstdint>

#include "kernels/cache.h"

namespace dspark {

/// A pass's rows, as arrays on the device: equally many for each of `sequences`, which end with them. Counts include
/// padding, and a block that is not full has its padding first.
struct Blocks {
  Rows rows;
  const int32_t* tokens = nullptr;
  Sequences sequences;

  int rows_each() const { return rows.count / sequences.count; }
};

}  // namespace dspark
