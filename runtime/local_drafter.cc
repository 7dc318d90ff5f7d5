#include "runtime/local_drafter.h"

#include <algorithm>
#include <cmath>

#include "runtime/startup.h"

namespace dspark {
namespace {

/// Keyed by the anchor's position, so no round reuses the noise of an earlier one, which would bias its verification.
Sampler sampler_for(const RequestOptions& options, int position) {
  constexpr float kGreedyBelow = 1e-5F;
  return {.key = random_bits(random_bits(options.seed, 0), position),
          .temperature = options.temperature < kGreedyBelow ? 0 : options.temperature};
}

}  // namespace

LocalDrafter::LocalDrafter(const DrafterOptions& options, Communicator& world)
    : started_(std::make_unique<StartedRank>(start_rank(options, world))), pool_(started_->cache_pages) {}

LocalDrafter::~LocalDrafter() = default;

const DrafterConfig& LocalDrafter::config() const { return started_->blueprint->config; }

const Platform& LocalDrafter::platform() const { return started_->rank->platform(); }

int64_t LocalDrafter::cache_tokens() const { return int64_t{started_->cache_pages} * kPageSize; }

MemoryUse LocalDrafter::memory() const {
  MemoryUse use = started_->blueprint->memory(cache_tokens());
  use.measured = started_->rank->device().used_bytes();
  return use;
}

bool LocalDrafter::can_reserve(int tokens) const { return footprint(tokens) <= pool_.free_tokens(); }

RequestId LocalDrafter::open_request(const RequestOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    refuse("the temperature is {}, but must be 0 or more", options.temperature);
  }
  Sequence sequence{.options = options};
  make_room(sequence, options.reserve_tokens);
  sequences_.emplace(next_id_, std::move(sequence));
  return next_id_++;
}

void LocalDrafter::extend_request(RequestId request, const Taps& taps) {
  Sequence& sequence = sequence_of(request);
  check_taps(taps);
  if (taps.rows >= config().max_positions - sequence.length) {
    refuse("a context of {} positions leaves no room for an anchor within max_position_embeddings, {}",
           int64_t{sequence.length} + taps.rows, config().max_positions);
  }
  make_room(sequence, sequence.length + taps.rows);

  started_->rank->device().activate();
  const int capacity = started_->blueprint->options.prefill_rows;
  for (Range rows; rows.end < taps.rows;) {
    if (std::ssize(plan_.context) == capacity) flush();
    const auto waiting = static_cast<int>(plan_.context.size());
    rows = {rows.end, std::min(taps.rows, rows.end + capacity - waiting)};
    started_->engine->stage(taps, rows, waiting);
    for (int i = 0; i < rows.size(); ++i, ++sequence.length) {
      plan_.context.push_back({sequence.length, sequence.table.slot(sequence.length)});
      row_owners_.push_back(request);
    }
  }
}

std::vector<Draft> LocalDrafter::propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors) {
  const Blueprint& blueprint = *started_->blueprint;
  const auto count = static_cast<int>(requests.size());
  if (anchors.size() != requests.size()) refuse("{} requests came with {} anchors", count, anchors.size());
  if (count > blueprint.options.max_batch) {
    refuse("a batch of {} requests exceeds runtime.max_batch, {}", count, blueprint.options.max_batch);
  }
  plan_.blocks.clear();
  for (int r = 0; r < count; ++r) {
    const Sequence& sequence = sequence_of(requests[r]);
    if (std::ranges::count(requests.first(r), requests[r]) > 0) refuse("request {} is in the batch twice", r);
    if (anchors[r] < 0 || anchors[r] >= config().vocabulary) {
      refuse("the anchor {} is outside the vocabulary of {} tokens", anchors[r], config().vocabulary);
    }
    plan_.blocks.push_back(
        {anchors[r], sequence.length, sampler_for(sequence.options, sequence.length), &sequence.table});
  }
  if (blueprint.draft_tokens() == 0) {
    flush();
    return std::vector<Draft>(count);
  }
  run_plan();
  return started_->engine->drafts(count);
}

void LocalDrafter::close_request(RequestId request) noexcept {
  const auto found = sequences_.find(request);
  if (found == sequences_.end()) return;
  cancel_waiting_rows(request, 0);
  pool_.release(found->second.table);
  sequences_.erase(found);
}

void LocalDrafter::flush() {
  plan_.blocks.clear();
  run_plan();
}

void LocalDrafter::rewind(RequestId request, int length) {
  Sequence& sequence = sequence_of(request);
  if (length < 0 || length > sequence.length) refuse("cannot rewind a context of {} to {}", sequence.length, length);
  cancel_waiting_rows(request, length);
  sequence.length = length;
}

LocalDrafter::Sequence& LocalDrafter::sequence_of(RequestId request) {
  const auto found = sequences_.find(request);
  if (found == sequences_.end()) refuse("request {} is not open", request);
  return found->second;
}

int64_t LocalDrafter::footprint(int context) const {
  if (context < 0) refuse("cannot reserve {} tokens", context);
  const int64_t tokens = cache_footprint(context, started_->blueprint->options, config());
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
  if (!pool_.grow(sequence.table, footprint(context))) {
    refuse("the cache is full: a context of {} tokens needs {} more, and {} of {} are free; close a request first",
           context, footprint(context) - sequence.table.capacity(), pool_.free_tokens(), cache_tokens());
  }
}

void LocalDrafter::check_taps(const Taps& taps) const {
  if (taps.rows < 0 || taps.taps != config().taps() || taps.width != config().tap_width) {
    refuse("taps have shape [{}, {}, {}], but the drafter takes [rows, {}, {}]", taps.rows, taps.taps, taps.width,
           config().taps(), config().tap_width);
  }
  if (!taps.is_well_formed()) refuse("taps have no data, or a row stride of {} that is less than a row", taps.stride());
  if (taps.on_device && taps.type != FloatType::kBf16) refuse("taps on the device must be bf16");
}

void LocalDrafter::cancel_waiting_rows(RequestId request, int length) {
  for (size_t i = 0; i < row_owners_.size(); ++i) {
    if (row_owners_[i] == request && plan_.context[i].position >= length) plan_.context[i].slot = kNoSlot;
  }
}

void LocalDrafter::run_plan() {
  started_->rank->device().activate();
  started_->engine->run(plan_);
  plan_.context.clear();
  row_owners_.clear();
}

}  // namespace dspark
