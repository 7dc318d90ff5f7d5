#pragma once

#include <optional>

#include "model/checkpoint/stored_matrix.h"
#include "model/weights/upload_chunk.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// A rectangle of a weight that one thread converts at a time. Its rows lie in one row of the slice's tiles; if the
/// weight is quantised, its columns are whole runs.
struct Tile {
  const Slice* slice = nullptr;
  const StoredMatrix* source = nullptr;
  Span rows;
  Span columns;
};

/// Writes a tile's quantised values and scales, or else returns a value that the chunk's format cannot hold.
std::optional<float> write_tile(const Tile& tile, const UploadChunk& chunk);

}  // namespace dspark
