#pragma once

#include <functional>
#include <vector>

#include "model/weights/tile.h"
#include "model/weights/upload_chunk.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// Assembles the rows of a weight from stored matrices: sliced, stacked, padded and converted to its format.
class WeightReader {
 public:
  WeightReader(const WeightSpec& entry, const std::function<const StoredMatrix&(const Slice&)>& source_of);

  /// Refuses a value that is NaN, infinite, or too large for the format.
  void read(const UploadChunk& chunk, int threads) const;

 private:
  /// In the order of their rows.
  std::vector<Tile> tiles_;
};

}  // namespace dspark
