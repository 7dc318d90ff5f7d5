#include "runtime/drafter/local_drafter.h"

#include <algorithm>

#include "kernels/caller_gpu.h"
#include "kernels/ops/embed.h"
#include "runtime/drafter/request_checks.h"
#include "runtime/drafter/started_rank.h"
#include "runtime/engine/errors.h"

namespace dspark {
namespace {

/// Keyed by the anchor's position, so no round reuses the noise of an earlier one, which would bias its verification.
Sampler sampler_for(const RequestOptions& options, int position) {
  return {.key = random_bits(random_bits(options.seed, 0), position),
          .temperature = is_sampled(options) ? options.temperature : 0};
}

}  // namespace

LocalDrafter::LocalDrafter(const DrafterOptions& options, Communicator& world)
    : started_(std::make_unique<StartedRank>(start_rank(options, world))),
      info_(started_->info),
      pool_(started_->cache_pages, options.page_demand(config())) {}

LocalDrafter::LocalDrafter(const DrafterOptions& options, std::unique_ptr<Communicator> world)
    : LocalDrafter(options, *world) {
  own_world_ = std::move(world);
}

LocalDrafter::~LocalDrafter() = default;

const DrafterConfig& LocalDrafter::config() const { return started_->spec->config; }

const Platform& LocalDrafter::platform() const { return started_->rank->platform(); }

int64_t LocalDrafter::cache_tokens() const { return int64_t{started_->cache_pages} * kPageSize; }

MemoryUse LocalDrafter::memory() const {
  MemoryUse use = started_->spec->memory(cache_tokens());
  use.measured = started_->rank->device().used_bytes();
  return use;
}

std::optional<int> LocalDrafter::gpu() const { return started_->rank->gpu(); }

bool LocalDrafter::can_reserve(int tokens) const { return footprint(tokens) <= pool_.free_tokens(); }

RequestId LocalDrafter::open_request(const RequestOptions& options) {
  check_request_options(options);
  if (is_sampled(options) && started_->spec->options.greedy_only) {
    refuse("a sampled draft needs its probabilities, which drafter.certified_argmax does not compute; turn that off");
  }
  Sequence sequence{{}, options};
  make_room(sequence, options.reserve_tokens);
  sequences_.emplace(next_id_, std::move(sequence));
  return next_id_++;
}

int LocalDrafter::reserve_request(RequestId request, int tokens) {
  Sequence& sequence = sequence_of(request);
  make_room(sequence, tokens);
  return pool_.room(sequence);
}

void LocalDrafter::extend_request(RequestId request, const Taps& taps) {
  Sequence& sequence = sequence_of(request);
  check_taps(taps, sequence.length, info_);
  const CallersGpu callers(started_->rank->device().kind());
  started_->rank->device().activate();
  check_reachable(taps, started_->rank->device(), "taps");
  make_room(sequence, sequence.length + taps.rows);

  const int capacity = started_->spec->options.prefill_rows;
  // Rows that every window will have left behind are never projected. The last table reaches furthest.
  const int skipped =
      std::max(sequence.tables.back().first_page(sequence.length + taps.rows) * kPageSize - sequence.length, 0);
  sequence.length += skipped;
  for (Range rows{0, skipped}; rows.end < taps.rows;) {
    if (std::ssize(plan_.context) == capacity) flush();
    const auto waiting = static_cast<int>(plan_.context.size());
    rows = {rows.end, std::min(taps.rows, rows.end + capacity - waiting)};
    started_->engine->stage(taps, rows, waiting);
    for (int i = 0; i < rows.size(); ++i, ++sequence.length) plan_.context.push_back({sequence.length, &sequence});
  }
}

std::vector<Draft> LocalDrafter::run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                           std::span<const Embeddings> embeddings) {
  const CallersGpu callers(started_->rank->device().kind());
  plan_.blocks.clear();
  for (size_t r = 0; r < requests.size(); ++r) {
    const Sequence& sequence = sequence_of(requests[r]);
    plan_.blocks.push_back({anchors[r], sampler_for(sequence.options, sequence.length), &sequence});
  }
  if (info_.tokens == 0) {
    flush();
    return std::vector<Draft>(requests.size());
  }
  if (!embeddings.empty()) stage_embeddings(embeddings);
  run_plan();
  return started_->engine->drafts(plan_);
}

// The ranks' lookups are summed, so rank 0 supplies the rows, and the others look up a token that none has.
void LocalDrafter::stage_embeddings(std::span<const Embeddings> embeddings) {
  const Rank& rank = *started_->rank;
  rank.device().activate();
  for (const Embeddings& block : embeddings) check_reachable(block, rank.device(), "embeddings");
  for (int r = 0; r < std::ssize(embeddings); ++r) {
    if (embeddings[r].rows == 0) continue;
    plan_.blocks[r].stand_in = rank.world().rank() == 0 ? kGivenEmbedding : info_.vocabulary;
    if (rank.world().rank() == 0) started_->engine->stage(embeddings[r], r);
  }
}

void LocalDrafter::close_request(RequestId request) noexcept {
  const auto found = sequences_.find(request);
  if (found == sequences_.end()) return;
  cancel_waiting_rows(found->second, 0);
  pool_.release(found->second);
  sequences_.erase(found);
}

void LocalDrafter::flush() {
  plan_.blocks.clear();
  run_plan();
}

void LocalDrafter::reload(const std::filesystem::path& folder) { dspark::reload(*started_, folder); }

void LocalDrafter::rewind(RequestId request, int length) {
  Sequence& sequence = sequence_of(request);
  if (length < 0 || length > sequence.length) refuse("cannot rewind a context of {} to {}", sequence.length, length);
  cancel_waiting_rows(sequence, length);
  sequence.length = length;
}

LocalDrafter::Sequence& LocalDrafter::sequence_of(RequestId request) {
  const auto found = sequences_.find(request);
  if (found == sequences_.end()) refuse("request {} is not open", request);
  return found->second;
}

int64_t LocalDrafter::footprint(int context) const {
  if (context < 0) refuse("cannot reserve {} tokens", context);
  const int64_t tokens = pool_.demand().footprint(context);
  if (tokens > cache_tokens()) {
    refuse(
        "a context of {} tokens and its block need {} cache tokens, but the whole cache holds {}; raise "
        "runtime.cache_tokens",
        context, tokens, cache_tokens());
  }
  return tokens;
}

// The block's rows are included, so that a round never finds the cache full.
void LocalDrafter::make_room(Sequence& sequence, int context) {
  const int64_t needed = footprint(context);
  if (pool_.grow(sequence, context)) return;
  const int64_t held = sequence.tables.front().pages.empty() ? 0 : pool_.demand().footprint(pool_.room(sequence));
  throw CacheFull(fmt::format(
      "the cache is full: a context of {} tokens needs {} more, and {} of {} are free; close a request first", context,
      needed - held, pool_.free_tokens(), cache_tokens()));
}

void LocalDrafter::cancel_waiting_rows(const Sequence& sequence, int length) {
  for (RoundPlan::ContextRow& row : plan_.context) {
    if (row.sequence == &sequence && row.position >= length) row.sequence = nullptr;
  }
}

void LocalDrafter::run_plan() {
  started_->rank->device().activate();
  started_->engine->run(plan_);
  plan_.context.clear();
}

}  // namespace dspark
