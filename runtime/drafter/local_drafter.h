#pragma once

#include <memory>
#include <vector>

#include "collectives/communicator.h"
#include "collectives/platform.h"
#include "dspark/drafter.h"
#include "runtime/drafter/drafter_options.h"
#include "runtime/engine/memory_use.h"

namespace dspark {

class DrafterEngine;
class HostRounds;
class RequestTable;
struct DeviceStep;
struct DrafterSpec;
template <class Spec>
struct OpenedModel;

/// This rank's shard of a drafter. Every rank of `world` makes the same calls with the same values, the
/// constructor included, and gets the same drafts.
class LocalDrafter final : public Drafter {
 public:
  /// Bad files and settings throw an AgreedInputError on every rank.
  LocalDrafter(const DrafterSetup& setup, Communicator& world);
  /// For a model that has been placed. With `lockstep`, the ranks check that their calls are the same.
  explicit LocalDrafter(OpenedModel<DrafterSpec> model, bool lockstep = false);
  /// For ranks that each have a caller of their own, and so need that check.
  LocalDrafter(const DrafterSetup& setup, std::unique_ptr<Communicator> world);
  ~LocalDrafter() override;

  const DrafterConfig& config() const;
  const Platform& platform() const;
  int64_t cache_tokens() const;
  MemoryUse memory() const;

  const DrafterInfo& info() const override { return info_; }
  std::optional<int> gpu() const override;
  bool can_reserve(int tokens) const override { return can_reserve_for(0, tokens); }
  bool can_reserve_for(uint64_t tenant, int tokens) const override;
  std::vector<CacheLayerSpec> cache_layers() const override;
  void bind_cache(const CachePool& pool) override;
  void reload(const std::filesystem::path& folder) override;
  RequestId open_request(const RequestOptions& options) override;
  int reserve_request(RequestId request, int tokens) override;
  void extend_request(RequestId request, const Taps& taps) override;
  void close_request(RequestId request) noexcept override;
  int request_length(RequestId request) const override;
  void confirm_request(RequestId request, int length) override;
  void add_request_keys(RequestId request, std::span<const PageKey> keys) override;

  // For a target or a benchmark that shares its stream, and so needs no checks: complete a step, and have the engine
  // run it.
  void complete(DeviceStep& step, std::span<const RequestId> requests);
  const DrafterEngine& engine() const { return *engine_; }

 private:
  void run_step(const Step& step, std::span<const RequestId> requests) override;
  std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                               std::span<const Embeddings> embeddings) override;

  std::unique_ptr<Communicator> own_world_;
  std::unique_ptr<DrafterEngine> engine_;
  DrafterInfo info_;
  std::unique_ptr<RequestTable> requests_;
  std::unique_ptr<HostRounds> rounds_;
};

}  // namespace dspark
