#pragma once

#include <cstdint>

#include "base/bf16.h"
#include "kernels/matrix.h"

namespace dspark {

/// Slots per page. Slot s lies in page s / kPageSize.
inline constexpr int kPageSize = 64;
/// The slot of a padding row, for which nothing is written.
inline constexpr int32_t kNoSlot = -1;

/// The paged latent cache, [layers, slots, latent + rope]. All heads share a row.
struct Cache {
  Bf16* data = nullptr;
  int layers = 0;
  int slots = 0;
  int latent_width = 0;
  int rope_width = 0;

  constexpr int row_width() const { return latent_width + rope_width; }
  constexpr Bf16* row(int layer, int slot) const { return data + (int64_t{layer} * slots + slot) * row_width(); }
  constexpr Cache layer(int index) const { return {row(index, 0), 1, slots, latent_width, rope_width}; }
};

/// Where each row of a batch belongs.
struct Rows {
  int count = 0;
  const int32_t* positions = nullptr;
  const int32_t* slots = nullptr;
};

/// The cache rows of each request of a batch. A padding request has no length and no pages.
struct Sequences {
  int count = 0;
  /// [count], with the rows of the current block.
  const int32_t* lengths = nullptr;
  /// [count + 1]: request r has exactly the pages that its length needs, from pages[page_starts[r]] on.
  const int32_t* page_starts = nullptr;
  const int32_t* pages = nullptr;
};

}  // namespace dspark
