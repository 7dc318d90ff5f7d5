#include "kernels/caller_gpu.h"

#include "base/error.h"
#include "kernels/cuda/common/api.h"
#include "kernels/cuda/cuda_device.h"

namespace dspark {
namespace {

using cuda::check;

const cuda::CudaDevice& as_cuda(const Device& gpu) { return dynamic_cast<const cuda::CudaDevice&>(gpu); }

void make_wait(cudaStream_t waiter, cudaStream_t awaited) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  const cuda::Handle<cudaEvent_t, cudaEventDestroy> owner(event);
  check(cudaEventRecord(event, awaited), "mark a place in a stream");
  check(cudaStreamWaitEvent(waiter, event), "make one stream wait for another");
}

}  // namespace

// By context, since cudaSetDevice would make one on GPU 0 for a caller that has not used any.
CallersGpu::CallersGpu(DeviceKind used) {
  if (used == DeviceKind::kCpu) return;
  static const auto get = cuda::driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  static const auto set = cuda::driver_function<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
  CUcontext current = nullptr;
  if (get == nullptr || get(&current) != CUDA_SUCCESS) return;
  context_ = {current, [](void* context) { set(static_cast<CUcontext>(context)); }};
}

void check_gpu_holds(const Device& gpu, const void* data, const char* what) {
  cudaPointerAttributes place{};
  check(cudaPointerGetAttributes(&place, data), "locate the caller's memory");
  if (place.type == cudaMemoryTypeUnregistered) refuse("{}: the memory is the host's, not the GPU's", what);
  if (place.type == cudaMemoryTypeDevice && place.device != as_cuda(gpu).index()) {
    refuse("{}: the memory is on GPU {}, but the drafter on GPU {}; choose its GPU with CUDA_VISIBLE_DEVICES", what,
           place.device, as_cuda(gpu).index());
  }
}

void enqueue_in_order_of(void* stream, Device& gpu, const Work& work) {
  make_wait(as_cuda(gpu).stream().handle, static_cast<cudaStream_t>(stream));
  work();
  make_wait(static_cast<cudaStream_t>(stream), as_cuda(gpu).stream().handle);
}

void download_taps(const Taps& taps, std::byte* to) {
  const int64_t row_bytes = int64_t{taps.taps} * taps.width * size_of(taps.type);
  void* stream = taps.stream.value_or(cudaStreamPerThread);
  check(cudaMemcpy2DAsync(to, row_bytes, taps.data, taps.stride() * size_of(taps.type), row_bytes, taps.rows,
                          cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
        "copy taps to the host");
  wait_for_stream(stream);
}

void wait_for_stream(void* stream) {
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "wait for the caller's stream");
}

}  // namespace dspark
