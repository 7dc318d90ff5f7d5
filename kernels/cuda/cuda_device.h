#pragma once

#include <optional>

#include "kernels/arena.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/handle.h"
#include "kernels/cuda/split_attention.h"
#include "kernels/cuda/stream.h"
#include "kernels/devices.h"

namespace dspark::cuda {

/// One stream of one GPU. Its operations are in operations.cc, which chooses their kernels.
class CudaDevice final : public Device {
 public:
  /// Processes that take turns on a GPU each have it to themselves; streams that run at once do not.
  CudaDevice(int index, Seconds timeout, KernelSet kernels, bool has_gpu_to_itself = true);

  int index() const { return index_; }
  const Stream& stream() const { return stream_; }

  void run(const Linear& op) override;
  void run(const GatedLinear& op) override;
  void run(const AddNorm& op) override;
  void run(const Embed& op) override;
  void run(const RotateAndCache& op) override;
  void run(const Attention& op) override;
  void run(const MarkovChain& op) override;
  void run(const EmitDrafts& op) override;

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  void activate() override;
  Buffer allocate(int64_t bytes, Memory memory) override;
  int64_t free_bytes() const override;
  int64_t used_bytes() const override;
  void fetch(void* to, const void* from, const int32_t* size) override;
  void fill(const FillNoise& op) override;
  void scan(Matrix<const Bf16> matrix) override;
  Work record(Work work) override;
  void wait() override;
  double time(const Work& work) override;

 private:
  using Event = Handle<cudaEvent_t, cudaEventDestroy>;

  void copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes, int rows) override;
  /// Returns false if the product is one for cuBLASLt.
  bool run_own_kernel(const Linear& op, bool gated) const;

  int index_;
  Seconds timeout_;
  Handle<cudaStream_t, cudaStreamDestroy> owned_stream_;
  Stream stream_;
  Event start_;
  Event end_;
  Arena scratch_{*this};
  std::optional<Blas> blas_;
  Bf16* attention_parts_ = nullptr;
  float* attention_log_sums_ = nullptr;
  uint32_t* markov_meeting_ = nullptr;
};

}  // namespace dspark::cuda
