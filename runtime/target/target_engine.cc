#include "runtime/target/target_engine.h"

#include <algorithm>

#include "kernels/phase.h"
#include "runtime/engine/download.h"
#include "runtime/engine/errors.h"
#include "runtime/engine/round_plan.h"

namespace dspark {

TargetEngine::TargetEngine(const TargetShardSpec& spec, Rank& rank, int cache_pages)
    : spec_(spec),
      rank_(rank),
      arena_(rank.device()),
      host_arena_(rank.device(), Memory::kHost),
      weights_(spec.weights, rank.device()),
      model_({spec.config, spec.shape, weights_, upload_rope(spec.config.rope, arena_, rank.device())}, spec.setup.taps,
             spec.setup.decoding),
      buffers_(spec.allocate(arena_, cache_pages)),
      plan_buffer_(plan_bytes(cache_pages), rank.device()),
      taps_(
          host_arena_.matrix<Bf16>(spec.rows(), static_cast<int>(spec.setup.taps.layers.size()) * spec.config.hidden)),
      verify_results_(host_arena_.array<VerifyResult>(spec.setup.runtime.max_batch)) {}

TargetEngine::Layout TargetEngine::layout_of(TargetPassShape shape) {
  PlanLayout layout;
  return {.segments = layout.add<Segment>(shape.requests),
          .verify_results = layout.add<VerifyResult>(shape.requests),
          .last_rows = layout.add(shape.requests),
          .blocks = layout.end_with_blocks(shape.sequences(), shape.rows())};
}

// Each block of a prompt lists the pages of all before it again.
int64_t TargetEngine::plan_bytes(int cache_pages) const {
  const TargetSetup& setup = spec_.setup;
  const int batch = setup.runtime.max_batch;
  const int blocks = spec_.prompt_blocks();
  const int64_t longest = ceil_div(setup.runtime.least_cache_tokens, kPageSize);
  return std::max(layout_of({true, batch, blocks, kPromptBlockRows}).blocks.bytes(blocks * longest),
                  layout_of({false, batch, batch, 1 + setup.drafts}).blocks.bytes(cache_pages));
}

// Blocks come in several sizes too, so that a batch whose drafts were all cut short takes less time.
void TargetEngine::capture_passes() {
  for (const int requests : size_buckets(spec_.setup.runtime.max_batch)) {
    for (const int block_rows : size_buckets(1 + spec_.setup.drafts)) {
      const TargetPassShape shape{false, requests, requests, block_rows};
      graphs_[shape] = rank_.device().capture_graph([this, shape] { enqueue(shape, rank_.device(), rank_.group()); });
    }
  }
}

TargetPassShape TargetEngine::shape_of(const TargetPlan& plan) const {
  const auto requests = static_cast<int>(plan.pieces.size());
  int blocks = 0;
  int longest = 0;
  for (const TargetPlan::Piece& piece : plan.pieces) {
    blocks += ceil_div(static_cast<int>(piece.tokens.size()), kPromptBlockRows);
    longest = std::max(longest, static_cast<int>(piece.tokens.size()));
  }
  if (plan.prompts) return {true, requests, blocks, kPromptBlockRows, spec_.takes_whole_prompts()};
  const auto fits = [&](const auto& entry) {
    return entry.first.requests >= requests && entry.first.block_rows >= longest;
  };
  return std::ranges::find_if(graphs_, fits)->first;
}

std::span<const Segment> TargetEngine::write(const TargetPlan& plan, TargetPassShape shape) {
  const Layout layout = layout_of(shape);
  const std::span<Segment> segments = plan_buffer_.cleared(layout.segments);
  const std::span<int32_t> last_rows = plan_buffer_.cleared(layout.last_rows);
  const std::span<int32_t> tokens = plan_buffer_.cleared(layout.blocks.tokens);
  plan_buffer_.cleared(layout.verify_results);

  std::vector<PlannedBlock> blocks;
  int end = 0;
  for (size_t r = 0; r < plan.pieces.size(); ++r) {
    const TargetPlan::Piece& piece = plan.pieces[r];
    const auto count = static_cast<int>(piece.tokens.size());
    end += round_up(count, shape.block_rows);
    const int step = shape.whole_prompts ? count : shape.block_rows;
    for (int last = (count - 1) % step + 1; last <= count; last += step) {
      blocks.push_back(
          {Range{std::max(last - step, 0), last}.moved(piece.position), end - count + last, piece.sequence});
    }
    segments[r] = {{end - count, end}, piece.position, piece.state, piece.key};
    last_rows[r] = end - 1;
    std::ranges::copy(piece.tokens, &tokens[end - count]);
    if (!plan.prompts && buffers_.verifying.draft_probabilities) send_probabilities(piece, end - count);
  }
  plan_buffer_.write_blocks(layout.blocks, blocks);
  return segments;
}

void TargetEngine::send_probabilities(const TargetPlan::Piece& piece, int first_row) {
  const int drafts = static_cast<int>(piece.tokens.size()) - 1;
  if (drafts == 0) return;
  const Matrix<float> rows = buffers_.verifying.draft_probabilities.row_range({first_row, first_row + drafts});
  std::vector<float> certainties(piece.probabilities.empty() ? static_cast<size_t>(drafts) * rows.cols : 0);
  for (int k = 0; k < drafts && !certainties.empty(); ++k) certainties[k * rows.stride + piece.tokens[k + 1]] = 1;
  rank_.device().copy(rows, {certainties.empty() ? piece.probabilities.data() : certainties.data(), drafts, rows.cols});
  rank_.device().wait();
}

void TargetEngine::enqueue(TargetPassShape shape, Operations& ops, Group& group) const {
  const Layout layout = layout_of(shape);
  const DeltaForm for_prompts = rank_.device().batch_invariant() ? DeltaForm::kRecurrent : DeltaForm::kChunked;
  TargetPass pass{.ops = ops,
                  .group = group,
                  .cache = buffers_.cache,
                  .memory = buffers_.memory,
                  .form = shape.prompts ? for_prompts : delta_form_for(shape.block_rows),
                  .blocks = plan_buffer_.fetch(layout.blocks),
                  .segments = {plan_buffer_.on_device(layout.segments), static_cast<size_t>(shape.requests)},
                  .last_rows = shape.prompts ? plan_buffer_.on_device(layout.last_rows) : nullptr,
                  .verify_results = plan_buffer_.on_device(layout.verify_results)};
  if (shape.whole_prompts) pass.blocks.prompts = pass.segments;
  model_.forward(pass, buffers_.activations.first_rows(shape.rows()), buffers_.verifying,
                 taps_.first_rows(shape.rows()));
  ops.copy<VerifyResult>({verify_results_, 1, shape.requests}, {pass.verify_results, 1, shape.requests});
}

std::vector<TargetReply> TargetEngine::run(const TargetPlan& plan) {
  const Phase phase(plan.prompts ? "target prefill" : "target pass");
  last_shape_ = shape_of(plan);
  const std::span<const Segment> segments = write(plan, last_shape_);
  // A prompt's rows take far longer to compute than to launch.
  plan.prompts ? enqueue_last_pass(rank_.device(), rank_.group()) : replay_last_pass();
  rank_.group().wait();

  std::vector<TargetReply> replies(plan.pieces.size());
  for (int r = 0; r < std::ssize(replies); ++r) {
    if (verify_results_[r] == kVerifyFailed) throw NonFiniteLogits(r);
    const Range rows = segments[r].rows;
    TargetReply& reply = replies[r];
    reply.kept = plan.prompts ? rows.size() : 1 + accepted_by(verify_results_[r]);
    reply.next = token_of(verify_results_[r]);
    reply.taps = {.data = taps_.row(rows.begin),
                  .rows = reply.kept,
                  .taps = taps_.cols / spec_.config.hidden,
                  .width = spec_.config.hidden};
    if (spec_.setup.decoding.keeps_logits) {
      reply.logits = read_logits(plan.prompts ? Range{r, r + 1} : Range{rows.begin, rows.begin + reply.kept});
    }
  }
  return replies;
}

std::vector<float> TargetEngine::read_logits(Range rows) const {
  const std::vector<Bf16> rounded =
      download(rank_.device(), buffers_.verifying.logits.row_range(rows).columns({0, spec_.config.vocabulary}));
  std::vector<float> logits(rounded.size());
  std::ranges::transform(rounded, logits.begin(), [](Bf16 logit) { return to_float(logit); });
  return logits;
}

}  // namespace dspark
