#pragma once

#include <gtest/gtest.h>

#include "kernels/device.h"
#include "kernels/weight.h"
#include "tests/reference/matrix.h"

namespace dspark::test {

/// A matrix as it lies on a device: its groups one below another, and a quantised one's rows in whole runs.
struct HeldWeight {
  HeldWeight(const Weight& weight, Device& device) : HeldWeight(weight, device, {0, weight.groups * weight.outputs}) {}
  HeldWeight(const Weight& weight, Device& device, Range rows);

  reference::Matrix quants;
  reference::Matrix values;
};

/// Whether `held` is exactly `expected` after `padding` columns, with zeros all around it.
testing::AssertionResult holds_amid_zeros(const reference::Matrix& held, const reference::Matrix& expected,
                                          int padding = 0);

/// What a matrix stands for once it is held in this format.
reference::Matrix as_held(const reference::Matrix& stored, WeightFormat format);

}  // namespace dspark::test
