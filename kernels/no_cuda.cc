// Stands in for cuda/ in a build without the CUDA toolkit.

#include "base/error.h"
#include "kernels/caller_gpu.h"
#include "kernels/devices.h"
#include "kernels/phase.h"

namespace dspark {
namespace {

[[noreturn]] void refuse_gpu() { refuse("{}", survey_gpus().why_none); }

}  // namespace

GpuSurvey survey_gpus() { return {.why_none = "this dspark was built without CUDA"}; }

std::unique_ptr<Device> make_cuda_device(const Gpu& /*gpu*/, Seconds /*timeout*/, KernelSet /*kernels*/,
                                         bool /*batch_invariant*/) {
  refuse_gpu();
}

CallersGpu::CallersGpu(DeviceKind /*used*/) {}
std::optional<int> current_gpu() { return std::nullopt; }
std::optional<int> gpu_holding(const void* /*data*/) { return std::nullopt; }
void check_gpu_holds(const Device& /*gpu*/, const void* /*data*/, const char* /*what*/) { refuse_gpu(); }
void enqueue_in_order_of(void* /*stream*/, Device& /*gpu*/, const Work& /*work*/) { refuse_gpu(); }
bool is_capturing(void* /*stream*/) { refuse_gpu(); }
void* stream_of(const Device& /*gpu*/) { return nullptr; }

void download_taps(const Taps& /*taps*/, std::byte* /*to*/) { refuse_gpu(); }
void wait_for_stream(void* /*stream*/, const void* /*data*/) { refuse_gpu(); }

void Phase::enter(const char* /*name*/) {}
void Phase::leave() {}

}  // namespace dspark
