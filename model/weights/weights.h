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

  /// Empty unless the table has such an entry in bf16.
  Matrix<const Bf16> matrix(std::string_view name, int layer = kNoLayer) const;
  /// Likewise in fp32.
  Matrix<const float> floats(std::string_view name, int layer = kNoLayer) const;
  /// Without data if the table has no such entry.
  Weight linear(std::string_view name, int layer = kNoLayer) const;
  /// For each row of a kInt8 copy, what `encode_int8` returned. Null if the table has no such entry.
  const float* error_norms(std::string_view name) const;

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
  /// One for each weight, and then an empty one.
  std::vector<Held> held_;
};

}  // namespace dspark
