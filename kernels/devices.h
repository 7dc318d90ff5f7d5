#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "kernels/device.h"

namespace dspark {

struct Gpu {
  int index = 0;
  std::string name;
  std::string uuid;
};

/// The GPUs that this process can use, or why there are none.
struct GpuSurvey {
  std::vector<Gpu> gpus;
  std::string why_none;
};

/// What a CUDA device holds besides the buffers asked of it: the context, the libraries' code and workspaces, and
/// graphs. Measured on an H100.
inline constexpr int64_t kCudaOverheadBytes = 747'000'000;

GpuSurvey survey_gpus();
std::unique_ptr<Device> make_cuda_device(const Gpu& gpu, Seconds timeout, KernelSet kernels,
                                         bool batch_invariant = false);
std::unique_ptr<Device> make_cpu_device(int threads, bool batch_invariant = false);

}  // namespace dspark
