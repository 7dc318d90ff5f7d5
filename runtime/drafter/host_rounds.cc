#include "runtime/drafter/host_rounds.h"

#include <algorithm>
#include <array>

#include "kernels/ops/embed.h"
#include "runtime/drafter/inspection.h"
#include "runtime/engine/errors.h"

namespace dspark {
namespace {

constexpr int kArrays = 5;

}  // namespace

HostRounds::HostRounds(DrafterEngine& engine, RequestTable& requests, Lockstep lockstep)
    : engine_(engine),
      requests_(requests),
      lockstep_(lockstep),
      taps_(engine.staged_taps(), engine.rank().device(), engine.rank().threads()),
      embeddings_(engine.activations().partial, engine.rank().device()),
      arrays_(engine.rank().device(), kArrays * engine.spec().step_requests()),
      pinned_(engine.rank().device(), Memory::kHost) {
  const DrafterSpec& spec = engine.spec();
  const int drafts = spec.setup.runtime.max_batch * spec.draft_tokens();
  results_ = {.tokens = pinned_.array<int32_t>(drafts),
              .confidence = pinned_.array<float>(drafts),
              .status = pinned_.array<StepStatus>(spec.setup.runtime.max_batch),
              .distributions = pinned_.array<Distribution>(spec.options().samples() ? drafts : 0)};
}

OpenRequest& HostRounds::confirmed(RequestId id) {
  OpenRequest& request = requests_.at(id);
  if (!request.is_confirmed)
    refuse("only the device knows the length of request {} since its step; confirm it first", id);
  return request;
}

void HostRounds::extend(RequestId id, const Taps& taps) {
  OpenRequest& request = confirmed(id);
  const Range positions = Range{0, taps.rows}.moved(request.length);
  check_reachable(taps, engine_.rank().device(), "taps");
  requests_.reserve(request, positions.end);
  lockstep_.note(id, positions.begin, request.keys.size());
  lockstep_.note_rows(taps);

  // Rows that every window will have left behind are never projected, unless their pages are to be shared.
  if (request.keys.empty()) {
    const int skipped = request.holding.skipped;
    const int widest = engine_.cache().pool().demand().windows.back();
    request.length = std::max(request.length, first_page_within(widest, positions.end - skipped) * kPageSize + skipped);
  }
  while (request.length < positions.end) {
    Entry& entry = entry_for(id, request.length);
    if (!taps.on_device && std::exchange(is_stage_busy_, false)) engine_.rank().group().wait();
    const int rows = std::min(positions.end - request.length, engine_.staged_taps().rows - entry.rows.end);
    taps_.put(taps, Range{0, rows}.moved(request.length - positions.begin), entry.rows.end);
    entry.rows.end += rows;
    request.length += rows;
  }
  // A prompt's pages can be shared as soon as it is there, though its request may never draft.
  const int keyed = request.holding.ring_start * kPageSize;
  if (positions.begin < keyed && keyed <= positions.end) flush();
}

// A request has one run of rows in a pass: in a ring, two could share a slot.
HostRounds::Entry& HostRounds::entry_for(RequestId id, int position) {
  const bool has_rows = staged_rows() < engine_.staged_taps().rows;
  if (!waiting_.empty()) {
    Entry& last = waiting_.back();
    if (has_rows && last.id == id && last.position + last.rows.size() == position) return last;
  }
  const bool has_place = std::ssize(waiting_) < engine_.spec().setup.runtime.max_batch;
  if (!has_rows || !has_place || is_waiting(id)) flush();
  return waiting_.emplace_back(Entry{id, {staged_rows(), staged_rows()}, position});
}

void HostRounds::flush() {
  if (!waiting_.empty()) run(waiting_, 0);
}

std::vector<Draft> HostRounds::propose(std::span<const RequestId> batch, std::span<const int32_t> anchors,
                                       std::span<const Embeddings> embeddings) {
  std::vector<Draft> drafts(batch.size());
  for (const RequestId id : batch) confirmed(id);
  for (const Embeddings& block : embeddings) check_reachable(block, engine_.rank().device(), "embeddings");
  if (batch.empty() || engine_.spec().draft_tokens() == 0) {
    flush();
    engine_.rank().group().wait();
    return drafts;
  }

  std::vector<Entry> entries;
  for (int place = 0; place < std::ssize(batch); ++place) {
    const OpenRequest& request = requests_.at(batch[place]);
    const auto waiting = std::ranges::find(waiting_, batch[place], &Entry::id);
    Entry& entry = entries.emplace_back(waiting != waiting_.end() ? *waiting : Entry{batch[place], {}, request.length});
    entry.anchor = anchors[place];
    if (!embeddings.empty()) entry.stand_in = stage_embeddings(embeddings[place], place);
    lockstep_.note(entry.id, entry.anchor, request.length, request.temperature,
                   request.temperature != 0 ? request.seed : 0);
  }
  std::ranges::copy_if(waiting_, std::back_inserter(entries),
                       [&](const Entry& entry) { return std::ranges::count(batch, entry.id) == 0; });
  run(entries, static_cast<int>(batch.size()));
  engine_.rank().group().wait();
  is_stage_busy_ = false;

  for (int place = 0; place < std::ssize(batch); ++place) {
    drafts[place] = draft_of(place, requests_.at(batch[place]).temperature != 0);
  }
  return drafts;
}

// The ranks' lookups are summed, so rank 0 supplies the rows, and the others look up a token that none has.
int32_t HostRounds::stage_embeddings(const Embeddings& embeddings, int place) {
  if (embeddings.rows == 0) return 0;
  lockstep_.note_rows(embeddings);
  if (engine_.rank().world().rank() != 0) return engine_.spec().config.vocabulary;
  embeddings_.put(embeddings, place);
  return kGivenEmbedding;
}

void HostRounds::run(std::span<const Entry> entries, int batch) {
  lockstep_.compare();
  const int64_t stride = engine_.spec().step_requests();
  std::vector<RequestId> ids;
  for (const Entry& entry : entries) {
    const std::array<int32_t, kArrays> values{entry.rows.begin, entry.rows.end, entry.position, entry.anchor,
                                              entry.stand_in};
    for (int i = 0; i < kArrays; ++i) arrays_.set(i * stride + std::ssize(ids), values[i]);
    ids.push_back(entry.id);
  }
  arrays_.send();
  const auto array = [&](int index) { return arrays_.data() + index * stride; };
  DeviceStep step{.requests = {.count = static_cast<int>(ids.size()),
                               .rows = staged_rows(),
                               .row_starts = array(0),
                               .row_ends = array(1),
                               .positions = array(2),
                               .anchors = array(3),
                               .stand_ins = array(4)},
                  .batch = batch,
                  .out = results_};
  requests_.describe(ids, step);
  if (step.requests.temperatures == nullptr) step.out.distributions = nullptr;
  engine_.run(step);

  is_stage_busy_ = true;
  waiting_.clear();
  for (const RequestId id : ids) {
    if (OpenRequest* request = requests_.find(id)) engine_.cache().pool().publish(*request);
  }
}

Draft HostRounds::draft_of(int place, bool is_sampled) const {
  if (results_.status[place] == StepStatus::kNotFinite) throw NonFiniteLogits(place);
  if (results_.status[place] != StepStatus::kDrafted) {
    refuse("request {} of the batch was confirmed at a length whose rows a window has left behind", place);
  }
  const DrafterSpec& spec = engine_.spec();
  const Range own = Range{0, spec.draft_tokens()}.moved(place * spec.draft_tokens());
  Draft draft{.tokens = {results_.tokens.narrow + own.begin, results_.tokens.narrow + own.end}};
  if (spec.config.confidence_head)
    draft.confidence.assign(results_.confidence + own.begin, results_.confidence + own.end);
  for (int k = own.begin; k < own.end && is_sampled; ++k) {
    const Distribution& drawn = results_.distributions[k];
    std::ranges::sort(draft.distributions.emplace_back(drawn.entries, drawn.entries + drawn.size), {},
                      &TokenProbability::token);
  }
  if (spec.options().inspect) inspect(engine_, place, draft);
  return draft;
}

}  // namespace dspark
