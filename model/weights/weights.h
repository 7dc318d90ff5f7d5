#pragma once

#include <string_view>
#include <vector>

#include "kernels/arena.h"
#include "kernels/weight.h"
#include "model/weights/weight_files.h"
#include "model/weights/weight_table.h"

namespace dspark {

class Uploader;

/// A weight table's matrices in a device's memory. Filling them again keeps their addresses.
class Weights {
 public:
  Weights(WeightTable table, Device& device);

  /// Reads only the table's slices, and the rest of the tiles that they cut. Refuses a value that is NaN or infinite.
  void load(const WeightFiles& files, int threads);
  /// Noise at the scale of a trained model, so that activations stay in range.
  void randomise(int threads);

  /// Overwrites a bf16 matrix, from `first_row` on, with those of its earlier rows that `indices`, on the device, name.
  void gather_rows(std::string_view name, std::span<const int32_t> indices, int first_row);

  // A name that the table lacks is a RunError, since an empty matrix would switch a feature off in silence.
  Matrix<const Bf16> matrix(std::string_view name, int layer = kNoLayer) const { return find(name, layer).matrix; }
  Matrix<const float> floats(std::string_view name, int layer = kNoLayer) const { return find(name, layer).floats; }
  Weight linear(std::string_view name, int layer = kNoLayer) const { return find(name, layer).weight; }
  /// For each row of a kInt8 copy, what `encode_int8` returned.
  const float* error_norms(std::string_view name) const { return find(name, kNoLayer).error_norms; }

  // For a feature that the config may turn off: empty unless it is `used`.
  Matrix<const Bf16> matrix_if(bool used, std::string_view name, int layer = kNoLayer) const {
    return used ? matrix(name, layer) : Matrix<const Bf16>{};
  }
  Weight linear_if(bool used, std::string_view name, int layer = kNoLayer) const {
    return used ? linear(name, layer) : Weight{};
  }

 private:
  struct Held {
    Weight weight;
    Matrix<Bf16> matrix;
    float* error_norms = nullptr;
    Matrix<float> floats;
  };

  const Held& find(std::string_view name, int layer) const;
  /// These two work from the originals as they lie on the device, however they came there.
  void make_copies(Uploader& uploader, int threads);
  void compose();
  void upload_floats(size_t index, const std::vector<float>& values);

  WeightTable table_;
  Device& device_;
  Arena arena_;
  /// One for each weight.
  std::vector<Held> held_;
};

}  // namespace dspark
