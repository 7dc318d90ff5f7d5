#pragma once

#include <map>
#include <memory>
#include <vector>

#include "collectives/communicator.h"
#include "dspark/drafter.h"
#include "runtime/engine/drafter_options.h"
#include "runtime/engine/memory_use.h"
#include "runtime/engine/round_plan.h"

namespace dspark {

struct StartedRank;

/// This rank's shard of a drafter. Every rank of `world` makes the same calls with the same values, the
/// constructor included, and gets the same drafts.
class LocalDrafter final : public Drafter {
 public:
  /// Bad files and settings throw an AgreedInputError on every rank.
  LocalDrafter(const DrafterOptions& options, Communicator& world);
  LocalDrafter(const DrafterOptions& options, std::unique_ptr<Communicator> world);
  ~LocalDrafter() override;

  const DrafterConfig& config() const;
  const Platform& platform() const;
  int64_t cache_tokens() const;
  MemoryUse memory() const;

  const DrafterInfo& info() const override { return info_; }
  std::optional<int> gpu() const override;
  bool can_reserve(int tokens) const override;
  RequestId open_request(const RequestOptions& options) override;
  int reserve_request(RequestId request, int tokens) override;
  void extend_request(RequestId request, const Taps& taps) override;
  void close_request(RequestId request) noexcept override;

  /// Writes the context rows that wait for the next round to the cache now.
  void flush();
  /// For benchmarks: forgets a request's positions from `length` on. Rows that a window left behind do not come back.
  void rewind(RequestId request, int length);
  /// Replaces the weights with those in `folder`, in place, so the captured rounds stay valid. Open requests keep the
  /// cache rows that they have. A checkpoint of another model is refused before anything changes; after one with a
  /// damaged value, reload another.
  void reload(const std::filesystem::path& folder);
  /// For benchmarks, which time the very engine that serves requests.
  const StartedRank& internals() const { return *started_; }

 private:
  struct Sequence : CachedSequence {
    RequestOptions options;
  };

  std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                               std::span<const Embeddings> embeddings) override;
  void stage_embeddings(std::span<const Embeddings> embeddings);
  Sequence& sequence_of(RequestId request);
  int64_t footprint(int context) const;
  void make_room(Sequence& sequence, int context);
  /// Keeps a request's waiting rows from `length` on out of the cache: their slots may soon be another's.
  void cancel_waiting_rows(const Sequence& sequence, int length);
  void run_plan();

  std::unique_ptr<Communicator> own_world_;
  std::unique_ptr<StartedRank> started_;
  DrafterInfo info_;
  PagePool pool_;
  std::map<RequestId, Sequence> sequences_;
  RequestId next_id_ = 0;
  /// The next pass: the context rows that wait for it.
  RoundPlan plan_;
};

}  // namespace dspark
