#pragma once

#include <vector>

#include "kernels/matrix.h"
#include "model/weight_files.h"
#include "model/weight_table.h"

namespace dspark {

/// Assembles the rows of a resident matrix from the stored tensors: sliced, stacked, padded and converted to bf16.
class ResidentReader {
 public:
  ResidentReader(const Resident& resident, const WeightFiles& files);

  /// Refuses a value that is NaN or infinite in bf16.
  void read(Range rows, Matrix<Bf16> out, int threads) const;

 private:
  /// Where one resident row comes from. Padding comes from nowhere.
  struct Origin {
    const Slice* slice = nullptr;
    const StoredTensor* tensor = nullptr;
    FloatType type = FloatType::kBf16;
    /// The stored row, or for a transposed slice the stored column.
    int index = 0;
  };

  static void read_row(const Origin& origin, std::span<Bf16> out);

  std::vector<Origin> origins_;
};

}  // namespace dspark
