#pragma once

#include <array>
#include <functional>

#include "kernels/arena.h"
#include "model/weights/upload_chunk.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// Fills matrices on a device through two host buffers, so that one chunk is made while the last one crosses.
class Uploader {
 public:
  /// With room for a chunk of any of the table's weights.
  Uploader(Device& device, const WeightTable& table);

  /// `make` must write all of a chunk's quantised values; its scales start as zeros. Wait for the device after the last
  /// call.
  void fill(const Weight& weight, const std::function<void(const UploadChunk&)>& make);

  /// The most rows that a chunk of this matrix has.
  static int chunk_rows(const Weight& weight);

 private:
  void send(const UploadChunk& chunk, const Weight& weight);

  Device& device_;
  Arena arena_;
  std::array<uint8_t*, 2> buffers_{};
};

}  // namespace dspark
