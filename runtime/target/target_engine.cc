#include "runtime/target/target_engine.h"

#include <algorithm>

#include "kernels/phase.h"

namespace dspark {

TargetEngine::TargetEngine(OpenedModel<TargetSpec>& model)
    : Engine(model),
      model_({spec().config, spec().shape, weights(), upload_rope(spec().config.rope, arena(), rank().device())},
             spec().setup.taps, spec().setup.decoding),
      buffers_(spec().allocate(arena())),
      decoding_(rank().device(), spec().setup.runtime.max_batch, spec().setup.drafts, spec().setup.decoding.samples()),
      pieces_(rank().device(), spec().setup.runtime.max_batch),
      spans_(rank().device(), spec().cache_limits().sequences),
      prompt_tokens_(rank().device(), spec().rows()),
      tokens_(arena().array<int32_t>(spec().verified_rows())),
      segments_(arena().array<Segment>(spec().setup.runtime.max_batch)),
      last_rows_(arena().array<int32_t>(spec().setup.runtime.max_batch)),
      step_(arena().matrix<int32_t>(kStepFields, spec().setup.runtime.max_batch)),
      taps_{.data = buffers_.taps.data,
            .taps = static_cast<int>(spec().setup.taps.layers.size()),
            .width = spec().config.hidden,
            .on_device = rank().device().kind() == DeviceKind::kCuda} {}

// Blocks come in several sizes too, so that a batch whose drafts were all cut short takes less time.
std::vector<PassShape> TargetEngine::captured_shapes() const {
  std::vector<PassShape> shapes;
  for (const int requests : size_buckets(spec().setup.runtime.max_batch)) {
    for (const int rows : size_buckets(1 + spec().setup.drafts)) shapes.push_back({.requests = requests, .rows = rows});
  }
  return shapes;
}

void TargetEngine::enqueue_captured(PassShape shape) const {
  enqueue({false, shape.requests, shape.requests, shape.rows}, rank().device(), rank().group());
}

TargetEngine::Layout TargetEngine::layout_of(std::span<const Input> inputs, bool prompts) const {
  const auto requests = static_cast<int>(inputs.size());
  int blocks = 0;
  int longest = 0;
  for (const Input& input : inputs) {
    blocks += ceil_div(input.piece.rows.size(), kPromptBlockRows);
    longest = std::max(longest, input.piece.rows.size());
  }
  if (prompts) return {true, requests, blocks, kPromptBlockRows, spec().takes_whole_prompts()};
  const PassShape shape = graphs().fitting({.requests = requests, .rows = longest}).value();
  return {false, shape.requests, shape.requests, shape.rows};
}

void TargetEngine::write(std::span<Input> inputs, Layout layout) {
  std::vector<const CachedSequence*> batch;
  int sequences = 0;
  int end = 0;
  for (int request = 0; request < layout.requests; ++request) {
    Input padding;
    Input& input = request < std::ssize(inputs) ? inputs[request] : padding;
    const int count = input.piece.rows.size();
    const Range rows{end, end + round_up(std::max(count, 1), layout.block_rows)};
    end = rows.end;
    // Each block of a piece ends with its own positions, and the first is the one that is not full.
    const int step = layout.whole_prompts ? rows.size() : layout.block_rows;
    for (int last = rows.begin + step; last <= rows.end; last += step) {
      const int held = count - (rows.end - last);
      spans_.set(sequences++, {request, {last - step, last}, {std::max(held - step, 0), held}});
    }
    if (count > 0) input.piece.rows = {rows.end - count, rows.end};
    pieces_.set(request, input.piece);
    prompt_tokens_.write(input.piece.rows.begin, input.tokens);
    batch.push_back(input.sequence);
  }
  cache().map(batch);
  pieces_.send();
  spans_.send();
  prompt_tokens_.send();
}

void TargetEngine::run(std::span<Input> inputs, bool prompts) {
  const Phase phase(prompts ? "target prefill" : "target pass");
  last_ = layout_of(inputs, prompts);
  write(inputs, last_);
  last_requests_ = static_cast<int>(inputs.size());
  taps_.rows = inputs.back().piece.rows.end;
  // A prompt's rows take far longer to compute than to launch.
  prompts ? enqueue(last_, rank().device(), rank().group())
          : graphs().launch({.requests = last_.requests, .rows = last_.block_rows});
}

void TargetEngine::enqueue(Layout layout, Operations& ops, Group& group) const {
  const PlanPass plan{.pieces = {pieces_.data(), static_cast<size_t>(layout.requests)},
                      .spans = spans_.data(),
                      .tables = cache().tables(),
                      .state = decoding_.state(),
                      .blocks = cache().block_plan(layout.sequences(), layout.rows()),
                      .tokens = layout.prompts ? nullptr : tokens_,
                      .segments = segments_,
                      .last_rows = last_rows_,
                      .verify_results = decoding_.verify_results()};
  const DeltaForm for_prompts = rank().device().batch_invariant() ? DeltaForm::kRecurrent : DeltaForm::kChunked;
  TargetPass pass{.ops = ops,
                  .group = group,
                  .cache = cache().view(),
                  .memory = buffers_.memory,
                  .form = layout.prompts ? for_prompts : delta_form_for(layout.block_rows),
                  .blocks = Blocks::of(plan.blocks, layout.prompts ? prompt_tokens_.data() : tokens_),
                  .segments = {segments_, plan.pieces.size()},
                  .last_rows = layout.prompts ? last_rows_ : nullptr,
                  .verify_results = plan.verify_results,
                  .distributions = decoding_.distributions()};
  if (layout.whole_prompts) pass.blocks.prompts = pass.segments;

  ops.run(plan);
  model_.forward(pass, buffers_.activations.first_rows(layout.rows()), buffers_.verifying,
                 buffers_.taps.first_rows(layout.rows()));
  ops.run(CommitPass{plan.pieces, segments_, plan.verify_results, layout.prompts, plan.state, step_});
}

DeviceStep TargetEngine::drafter_step() const {
  const Matrix<const int32_t> step = step_;
  return {.taps = {&taps_, 1},
          .requests = {.count = last_requests_,
                       .rows = taps_.rows,
                       .row_starts = step.row(kRowStarts),
                       .row_ends = step.row(kRowEnds),
                       .positions = step.row(kPositions),
                       .anchors = step.row(kAnchors)},
          .batch = last_requests_,
          .out = decoding_.draft_outputs(step.row(kOutputRows))};
}

}  // namespace dspark
