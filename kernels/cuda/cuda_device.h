#pragma once

#include <optional>

#include "kernels/arena.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/common/api.h"
#include "kernels/cuda/common/key_split.h"
#include "kernels/cuda/common/stream.h"
#include "kernels/cuda/side_stream.h"
#include "kernels/devices.h"

namespace dspark::cuda {

/// One stream of one GPU. An operation with one kernel is defined beside it; operations.cc chooses for the others.
class CudaDevice final : public Device {
 public:
  /// Processes that take turns on a GPU each have it to themselves; streams that run at once do not.
  CudaDevice(int index, Seconds timeout, KernelSet kernels, bool batch_invariant, bool has_gpu_to_itself = true);

  int index() const { return index_; }
  const Stream& stream() const { return stream_; }

  void run(const Linear& op) override;
  void run(const GatedLinear& op) override;
  void run(const Quantise& op) override;
  void run(const AddNorm& op) override;
  void run(const Embed& op) override;
  void run(const RopeAndCache& op) override;
  void run(const MlaAttention& op) override;
  void run(const MlaQueries& op) override;
  void run(const MlaValues& op) override;
  void run(const NormRopeAndCache& op) override;
  void run(const GqaAttention& op) override;
  void run(const GatherTaps& op) override;
  void run(const PlanRound& op) override;
  void run(const AdmitDrafts& op) override;
  void run(const PlanPass& op) override;
  void run(const CommitPass& op) override;
  void run(const WeighLogits& op) override;
  void run(const DrawDrafts& op) override;
  void run(const MarkovChain& op) override;
  void run(const Rescore& op) override;
  void run(const EmitDrafts& op) override;

  void run(const DeltaAttention& op) override;
  void run(const FoldRecords& op) override;
  void run(const Route& op) override;
  void run(const DispatchRows& op) override;
  void run(const CombineExperts& op) override;
  void run(const MixResiduals& op) override;
  void run(const Overlap& op) override;
  void run(const Add& op) override;
  void run(const SigmoidGate& op) override;
  void run(const BestTokens& op) override;
  void run(const VerifyGreedy& op) override;
  void run(const Softmax& op) override;
  void run(const VerifySampled& op) override;

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  bool batch_invariant() const override { return stream_.batch_invariant; }
  void activate() override;
  Buffer allocate(int64_t bytes, Memory memory) override;
  int64_t free_bytes() const override;
  int64_t used_bytes() const override;
  void patch(int32_t* words, std::span<const Patch> patches) override;
  void fill(const FillNoise& op) override;
  void fill_quants(const FillQuants& op) override;
  void read_once(Matrix<const Bf16> matrix) override;
  Work capture_graph(Work work) override;
  void wait() override;
  std::unique_ptr<Event> make_event() override;

 private:
  static constexpr int64_t kScratchBytes = 128 << 20;

  void copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes, int rows) override;
  bool is_for_blas(const Linear& op);
  void run_own_kernel(const Linear& op, std::optional<GateFunction> gate = {}) const;
  void quantise_and_run(const Linear& op);
  void dequantise_and_run(const Linear& op);
  void run_with_bf16_weights(const Linear& op, Matrix<Bf16> room);
  void run_as_given(const Linear& op);
  KeySplit attend_in_parts(const MlaAttention& op);
  void deal_keys(KeySplit& split, int most_workers, int fixed_sharers, std::byte* fixed_parts) const;

  int index_;
  Seconds timeout_;
  Handle<cudaStream_t, cudaStreamDestroy> owned_stream_;
  Stream stream_;
  /// Made for the first Overlap.
  std::optional<SideStream> side_;
  Arena arena_{*this};
  /// For a GEMM's partial sums, ours or cuBLASLt's.
  std::span<std::byte> workspace_;
  std::optional<Blas> blas_;
  /// For what lives only within one operation: attention's parts, or a GEMM's tiles, input or weights.
  std::byte* scratch_ = nullptr;
  uint32_t* markov_barrier_ = nullptr;
};

}  // namespace dspark::cuda
