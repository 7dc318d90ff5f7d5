#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <optional>
#include <string>

#include "kernels/devices.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace dspark::test {

/// Runs each test on the CPU, on the GPU with its own kernels, and on the GPU with the portable ones.
class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "cpu") need_gpu();
    if (!IsSkipped() && !HasFailure()) restart(false);
  }

  /// With a new device, and nothing on it.
  void restart(bool batch_invariant) {
    bench_.reset();
    const KernelSet kernels = GetParam() == "cuda" ? KernelSet::kAuto : KernelSet::kPortable;
    device_ = GetParam() == "cpu" ? make_cpu_device(2, batch_invariant)
                                  : make_cuda_device(survey_gpus().gpus.front(), Seconds(60), kernels, batch_invariant);
    bench_.emplace(*device_);
  }

  /// Of NVIDIA's GPUs, only Hopper's have an H before a number in their names.
  static bool has_portable_kernels() {
    return GetParam() == "cuda_portable" ||
           (GetParam() == "cuda" && !testing::Value(survey_gpus().gpus.front().name, testing::ContainsRegex("H[0-9]")));
  }

  Device& device() { return *device_; }
  Workbench& bench() { return *bench_; }

 private:
  std::unique_ptr<Device> device_;
  std::optional<Workbench> bench_;
};

}  // namespace dspark::test

#define DSPARK_ON_EACH_KERNEL_SET(Suite)                                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "cuda", "cuda_portable"), \
                           [](const auto& test) { return test.param; })
