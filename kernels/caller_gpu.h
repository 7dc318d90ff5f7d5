#pragma once

#include <cstddef>
#include <optional>

#include "base/float_types.h"
#include "kernels/device.h"

// GPU memory and streams that belong to the library's caller. `gpu` is a CUDA device, and `stream` a cudaStream_t.
namespace dspark {

/// Gives the calling thread back the GPU that was current when this was made, if one was.
class CallersGpu {
 public:
  /// Does nothing if `used` is the CPU.
  explicit CallersGpu(DeviceKind used);

 private:
  Buffer context_{nullptr, nullptr};
};

/// The calling thread's GPU, if it has chosen one that dspark can use.
std::optional<int> current_gpu();

/// The GPU in whose memory `data` lies, if any.
std::optional<int> gpu_holding(const void* data);

/// Refuses memory that is not that GPU's.
void check_gpu_holds(const Device& gpu, const void* data, const char* what);

/// Has what `work` enqueues on `gpu` run after all that is on `stream` now, and before all that comes to it later.
void enqueue_in_order_of(void* stream, Device& gpu, const Work& work);

bool is_capturing(void* stream);
/// For a caller whose own work runs on a Device.
void* stream_of(const Device& gpu);

/// Copies taps to the host, with no gaps between their rows, and waits.
void download_taps(const Taps& taps, std::byte* to);

/// Waits for a stream of the GPU that holds `data`: each GPU has default streams of its own.
void wait_for_stream(void* stream, const void* data);

}  // namespace dspark
