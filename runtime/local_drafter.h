#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "runtime/drafter.h"
#include "runtime/drafter_options.h"

namespace dspark {

/// One rank's device memory, in bytes.
struct MemoryUse {
  int64_t weights = 0;
  int64_t cache = 0;
  int64_t workspace = 0;
  /// All that the GPU reports in use, the CUDA context and other processes included. 0 on the CPU.
  int64_t measured = 0;
};

/// This rank's shard of a drafter. Every rank of `world` makes the same calls with the same values, the
/// constructor included, and gets the same drafts.
class LocalDrafter final : public Drafter {
 public:
  /// Bad files and settings throw an AgreedInputError on every rank.
  LocalDrafter(const DrafterOptions& options, Communicator& world);
  ~LocalDrafter() override;

  const DrafterConfig& config() const;
  const Platform& platform() const;
  int64_t cache_tokens() const;
  MemoryUse memory() const;

  bool can_reserve(int tokens) const override;
  RequestId open_request(const RequestOptions& options) override;
  void extend_request(RequestId request, const Taps& taps) override;
  std::vector<Draft> propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors) override;
  void close_request(RequestId request) noexcept override;
};

}  // namespace dspark
