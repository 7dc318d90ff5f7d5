#include <fmt/ranges.h>

#include <span>

#include "kernels/cuda/common/api.h"
#include "kernels/devices.h"

namespace dspark {

GpuSurvey survey_gpus() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return {.why_none = driver == 0 ? "no NVIDIA driver is installed" : cudaGetErrorString(status)};
  }
  GpuSurvey survey;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, index), "describe a GPU");
    if (properties.major < 8) continue;
    const std::span uuid(reinterpret_cast<const uint8_t*>(properties.uuid.bytes), sizeof properties.uuid);
    survey.gpus.push_back({index, properties.name, fmt::format("{:02x}", fmt::join(uuid, ""))});
  }
  if (survey.gpus.empty()) survey.why_none = "no GPU of compute capability 8.0 or later is visible";
  return survey;
}

}  // namespace dspark
