#include "model/checkpoint/stored_tensor.h"

#include "base/error.h"

namespace dspark {

FloatType StoredTensor::float_type() const {
  if (dtype == "BF16") return FloatType::kBf16;
  if (dtype == "F16") return FloatType::kF16;
  if (dtype == "F32") return FloatType::kF32;
  refuse("{}: {} is stored as {}, but must be BF16, F16 or F32", file.string(), name, dtype);
}

}  // namespace dspark
