#pragma once

#include <string>

#include "tests/reference/matrix.h"
#include "tests/support/safetensors_writer.h"

namespace dspark::test {

/// A module's weight with random quantised values and scales, as an exporter stores it.
struct QuantisedTensors {
  /// The member of config.json, as for `with_changes`.
  std::string config;
  TensorMap tensors;
  /// What they stand for, [outputs, inputs].
  reference::Matrix values;
  /// For FP8 and MXFP4, the quantised values.
  reference::Matrix quants;
};

// `module` is such as "lm_head", and seeds the quantised values. Values are of about the size of a trained model's.

/// With `exponents_only`, the scales are powers of two, stored as F8_E8M0.
QuantisedTensors block_fp8_tensors(const std::string& module, int outputs, int inputs, bool exponents_only = false);
QuantisedTensors mxfp4_tensors(const std::string& module, int outputs, int inputs);
QuantisedTensors awq_tensors(const std::string& module, int outputs, int inputs, int group_size);

struct GptqOptions {
  int group_size = -1;
  bool desc_act = false;
  bool v2 = false;
};
QuantisedTensors gptq_tensors(const std::string& module, int outputs, int inputs, GptqOptions options);

}  // namespace dspark::test
