#include "runtime/drafter/lockstep.h"

#include <algorithm>
#include <utility>

#include "base/stable_hash.h"
#include "runtime/drafter/packed_taps.h"
#include "runtime/drafter/request_checks.h"

namespace dspark {
namespace {

class LockstepDrafter final : public Drafter {
 public:
  LockstepDrafter(std::unique_ptr<Drafter> shard, Communicator& world, int prefill_rows)
      : shard_(std::move(shard)), world_(world), prefill_rows_(prefill_rows) {}

  const DrafterInfo& info() const override { return shard_->info(); }
  std::optional<int> gpu() const override { return shard_->gpu(); }
  bool can_reserve(int tokens) const override { return shard_->can_reserve(tokens); }
  int reserve_request(RequestId request, int tokens) override { return shard_->reserve_request(request, tokens); }
  // No pass depends on when a request closes, which a garbage collector may decide.
  void close_request(RequestId request) noexcept override { shard_->close_request(request); }

  RequestId open_request(const RequestOptions& options) override {
    const RequestId request = shard_->open_request(options);
    if (is_sampled(options)) note(request, options.temperature, options.seed);
    return request;
  }

  void extend_request(RequestId request, const Taps& taps) override {
    check_taps(taps, 0, info());
    note(request);
    note_rows(taps);
    rows_since_round_ += taps.rows;
    if (rows_since_round_ > prefill_rows_) compare();
    shard_->extend_request(request, taps);
  }

 private:
  std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                               std::span<const Embeddings> embeddings) override {
    for (size_t r = 0; r < requests.size(); ++r) note(requests[r], anchors[r]);
    for (const Embeddings& block : embeddings) note_rows(block);
    compare();
    std::vector<Draft> drafts = shard_->propose_for(requests, anchors, embeddings);
    rows_since_round_ = 0;
    return drafts;
  }

  void note(const auto&... values) { (calls_.add(std::as_bytes(std::span(&values, 1))), ...); }

  void note_rows(const Taps& taps) {
    constexpr int64_t kSampledBytes = 16;
    note(taps.rows);
    if (taps.on_device || taps.rows == 0) return;
    // The deepest tap comes last, and depends on all the tokens before its own.
    const int64_t bytes = packed_row_bytes(taps);
    for (const int row : {0, taps.rows - 1}) {
      const std::span values(static_cast<const std::byte*>(row_range(taps, {row, row + 1}).data), bytes);
      calls_.add(values.last(std::min(kSampledBytes, bytes)));
    }
  }

  void compare() {
    const std::vector<uint64_t> all = world_.gather_value(calls_.value());
    const auto other = std::ranges::find_if(all, [&](uint64_t hash) { return hash != all[0]; });
    if (other == all.end()) return;
    fail(
        "ranks 0 and {} made different calls; the ranks of a sharded drafter must give it the same requests, taps and "
        "anchors, so load an unsharded one in each process that has prompts of its own",
        other - all.begin());
  }

  std::unique_ptr<Drafter> shard_;
  Communicator& world_;
  int prefill_rows_;
  /// Beyond `prefill_rows_`, an `extend` may run a pass.
  int64_t rows_since_round_ = 0;
  StableHash calls_;
};

}  // namespace

std::unique_ptr<Drafter> in_lockstep(std::unique_ptr<Drafter> shard, Communicator& world, int prefill_rows) {
  return std::make_unique<LockstepDrafter>(std::move(shard), world, prefill_rows);
}

}  // namespace dspark
