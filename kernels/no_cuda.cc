// Stands in for cuda/ in a build without the CUDA toolkit.

#include "base/error.h"
#include "kernels/devices.h"
#include "kernels/phase.h"

namespace dspark {

GpuSurvey survey_gpus() { return {.why_none = "this dspark was built without CUDA"}; }

std::unique_ptr<Device> make_cuda_device(const Gpu& /*gpu*/, Seconds /*timeout*/, KernelSet /*kernels*/) {
  refuse("{}", survey_gpus().why_none);
}

void Phase::enter(const char* /*name*/) {}
void Phase::leave() {}

}  // namespace dspark
