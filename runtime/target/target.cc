#include "runtime/target/target.h"

#include <algorithm>
#include <numeric>

#include "runtime/engine/download.h"
#include "runtime/engine/errors.h"

namespace dspark {

Target::Target(OpenedModel<TargetSpec> model)
    : engine_(TargetEngine::start<TargetEngine>(std::move(model))), sequences_(spec().setup.runtime.max_batch) {
  for (QueuedPass& pass : queue_)
    std::ranges::generate(pass.events, [&] { return engine_->rank().device().make_event(); });
}

std::optional<int> Target::open(int tokens, uint64_t seed) {
  if (tokens > spec().setup.runtime.least_cache_tokens)
    fail("a request of {} tokens is longer than was planned for", tokens);
  const auto place = std::ranges::find_if(sequences_, [](const auto& sequence) { return !sequence; });
  if (place == sequences_.end()) return std::nullopt;
  std::optional<CachedSequence> cached = engine_->cache().pool().open(tokens, {});
  if (!cached) return std::nullopt;
  *place = Sequence{std::move(*cached), seed};
  return static_cast<int>(place - sequences_.begin());
}

void Target::close(int request) {
  engine_->cache().pool().release(sequences_.at(request).value());
  sequences_[request].reset();
}

void Target::pin(int request, int length) {
  Sequence& sequence = sequences_.at(request).value();
  sequence.length = length;
  sequence.is_pinned = true;
}

TargetEngine::Input Target::input_of(int request, int rows) {
  Sequence& sequence = sequences_.at(request).value();
  if (sequence.is_pinned) sequence.unread_rows = 0;
  const int position = sequence.unread_rows > 0 ? kAfterLastPass : sequence.length;
  sequence.unread_rows += rows;
  if (sequence.length + sequence.unread_rows > sequence.room())
    fail("a request has outgrown its {} tokens", sequence.room());
  return {.piece = {.seed = sequence.seed, .rows = {0, rows}, .position = position, .state = request},
          .sequence = &sequence};
}

void Target::prefill(std::span<const PromptPiece> pieces, const Drafting& drafting) {
  std::vector<TargetEngine::Input> inputs;
  for (const auto& [request, tokens, is_last] : pieces) {
    TargetEngine::Input& input = inputs.emplace_back(input_of(request, static_cast<int>(tokens.size())));
    input.tokens = tokens;
    input.piece.unfinished = is_last ? 0 : 1;
  }
  enqueue(std::move(inputs), nullptr, drafting);
}

void Target::verify(std::span<const Block> blocks, const Drafting& drafting, const Admission& admission) {
  std::vector<TargetEngine::Input> inputs;
  inputs.reserve(blocks.size());
  for (const auto [request, drafts] : blocks) inputs.push_back(input_of(request, 1 + drafts));
  enqueue(std::move(inputs), &admission, drafting);
}

void Target::enqueue(std::vector<TargetEngine::Input> inputs, const Admission* admission, const Drafting& drafting) {
  if (enqueued_ - read_ == DecodingMemory::kReports)
    fail("more than {} passes wait to be read", DecodingMemory::kReports);
  const auto index = static_cast<int>(enqueued_++ % DecodingMemory::kReports);
  QueuedPass& pass = queue_[index];
  pass.prompts = admission == nullptr;
  pass.inputs = std::move(inputs);
  pass.is_drafted = drafting.step && !drafting.skips_round &&
                    std::ranges::any_of(pass.inputs, [](const auto& input) { return input.piece.unfinished == 0; });

  engine_->rank().device().activate();
  pass.events[0]->record();
  pass.prompts ? engine_->prefill(pass.inputs) : engine_->verify(pass.inputs, *admission);
  pass.rows = engine_->taps().rows;
  pass.events[1]->record();
  if (drafting.step) {
    DeviceStep step = engine_->drafter_step();
    if (!pass.is_drafted) step.batch = 0;
    drafting.step(step);
  }
  pass.report = engine_->decoding().report(index);
  pass.events[2]->record();
}

PassReport Target::read() {
  const QueuedPass& pass = queue_[read_++ % DecodingMemory::kReports];
  engine_->rank().group().wait(*pass.events[2]);
  PassReport report{.target_time = pass.events[1]->since(*pass.events[0]),
                    .drafter_time = pass.events[2]->since(*pass.events[1])};
  const std::span<const int32_t> counts(pass.report.row_counts, pass.inputs.size());
  Range rows{0, pass.rows - std::reduce(counts.begin(), counts.end())};
  for (int place = 0; place < std::ssize(pass.inputs); ++place) {
    const Piece& piece = pass.inputs[place].piece;
    rows = pass.prompts ? piece.rows : Range{rows.end, rows.end + counts[place]};
    const int kept = report.replies.emplace_back(reply_of(pass, place, rows)).kept;
    Sequence& sequence = sequences_[piece.state].value();
    if (sequence.is_pinned) continue;
    sequence.length += kept;
    sequence.unread_rows -= piece.rows.size();
  }
  return report;
}

TargetReply Target::reply_of(const QueuedPass& pass, int place, Range rows) const {
  const Piece& piece = pass.inputs[place].piece;
  const VerifyResult result = pass.report.verify_results[place];
  if (result == kVerifyFailed) throw NonFiniteLogits(place);
  TargetReply reply{.verified = pass.prompts ? 0 : rows.size() - 1,
                    .kept = pass.prompts ? rows.size() : 1 + accepted_by(result),
                    .next = token_of(result)};
  if (pass.is_drafted) {
    const int drafts = pass.report.drafts.cols;
    reply.status = pass.report.status[piece.state];
    reply.draft.tokens.assign(pass.report.drafts.row(piece.state), pass.report.drafts.row(piece.state) + drafts);
    reply.draft.confidence.assign(pass.report.confidence.row(piece.state),
                                  pass.report.confidence.row(piece.state) + drafts);
  }
  if (read_ < enqueued_) return reply;

  const Range kept = Range{0, reply.kept}.moved(rows.begin);
  reply.taps = engine_->taps();
  reply.taps.data = engine_->buffers().taps.row(kept.begin);
  reply.taps.rows = kept.size();
  if (spec().setup.decoding.keeps_logits) {
    const Matrix<Bf16> logits =
        engine_->buffers().verifying.logits.row_range(pass.prompts ? Range{place, place + 1} : kept);
    for (const Bf16 logit : download(engine_->rank().device(), logits.columns({0, spec().config.vocabulary}))) {
      reply.logits.push_back(to_float(logit));
    }
  }
  return reply;
}

}  // namespace dspark
