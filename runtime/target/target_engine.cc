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
      admission_(rank().device(), 1),
      tokens_(arena().array<int32_t>(spec().verified_rows())),
      segments_(arena().array<Segment>(spec().setup.runtime.max_batch)),
      last_rows_(arena().array<int32_t>(spec().setup.runtime.max_batch)),
      step_(arena().matrix<int32_t>(kStepFields, spec().setup.runtime.max_batch)),
      taps_{.data = buffers_.taps.data,
            .taps = static_cast<int>(spec().setup.taps.layers.size()),
            .width = spec().config.hidden,
            .on_device = rank().device().kind() == DeviceKind::kCuda} {}

void TargetEngine::enqueue_captured(PassShape shape) const {
  enqueue({false, shape.requests, shape.requests, shape.rows}, rank().device(), rank().group());
}

void TargetEngine::send(std::span<const Input> inputs, Layout layout) {
  std::vector<const CachedSequence*> batch(layout.requests);
  for (int request = 0; request < layout.requests; ++request) {
    const Input input = request < std::ssize(inputs) ? inputs[request] : Input{};
    pieces_.set(request, input.piece);
    batch[request] = input.sequence;
  }
  cache().map(batch);
  pieces_.send();
  last_ = layout;
  last_requests_ = static_cast<int>(inputs.size());
  taps_.rows = layout.rows;
}

void TargetEngine::prefill(std::span<Input> inputs) {
  const Phase phase("target prefill");
  Layout layout{.prompts = true};
  for (Input& input : inputs) {
    const int count = input.piece.rows.size();
    const Range rows{layout.rows, layout.rows + round_up(count, kPromptBlockRows)};
    // Each block of a piece ends with its own positions, and the first is the one that is not full.
    const int step = spec().takes_whole_prompts() ? rows.size() : kPromptBlockRows;
    for (int last = rows.begin + step; last <= rows.end; last += step) {
      const int held = count - (rows.end - last);
      spans_.set(layout.sequences++, {layout.requests, {last - step, last}, {std::max(held - step, 0), held}});
    }
    input.piece.rows = {rows.end - count, rows.end};
    prompt_tokens_.write(input.piece.rows.begin, input.tokens);
    layout.rows = rows.end;
    ++layout.requests;
  }
  send(inputs, layout);
  spans_.send();
  prompt_tokens_.send();
  // A prompt's rows take far longer to compute than to launch.
  enqueue(layout, rank().device(), rank().group());
}

void TargetEngine::verify(std::span<const Input> inputs, Admission admission) {
  const Phase phase("target pass");
  const auto requests = static_cast<int>(inputs.size());
  int offered = 0;
  for (const Input& input : inputs) offered += input.piece.rows.size() - 1;
  admission.drafts = std::min(admission.drafts, offered);
  PassShape shape = graphs().fitting({.requests = requests}).value();
  if (admission.drafts > 0) {
    shape =
        graphs().fitting({.requests = requests, .rows = std::max(requests + admission.drafts, shape.rows + 1)}).value();
  }
  send(inputs, {false, shape.requests, shape.requests, shape.rows});
  admission_.set(0, admission);
  admission_.send();
  graphs().launch(shape);
}

void TargetEngine::enqueue(Layout layout, Operations& ops, Group& group) const {
  const bool prompts = layout.prompts;
  const PlanPass plan{.pieces = {pieces_.data(), static_cast<size_t>(layout.requests)},
                      .spans = spans_.data(),
                      .row_counts = prompts ? nullptr : decoding_.row_counts(),
                      .tables = cache().tables(),
                      .state = decoding_.state(),
                      .blocks = cache().block_plan(layout.sequences, layout.rows),
                      .tokens = prompts ? nullptr : tokens_,
                      .segments = segments_,
                      .last_rows = last_rows_,
                      .verify_results = decoding_.verify_results()};
  const int most_rows = layout.rows == layout.requests ? 1 : std::min(layout.rows, 1 + spec().setup.drafts);
  const DeltaForm for_prompts = rank().device().batch_invariant() ? DeltaForm::kRecurrent : DeltaForm::kChunked;
  TargetPass pass{.ops = ops,
                  .group = group,
                  .cache = cache().view(),
                  .memory = buffers_.memory,
                  .form = prompts ? for_prompts : delta_form_for(most_rows),
                  .blocks = Blocks::of(plan.blocks, prompts ? prompt_tokens_.data() : tokens_),
                  .segments = {segments_, plan.pieces.size()},
                  .last_rows = prompts ? last_rows_ : nullptr,
                  .verify_results = plan.verify_results,
                  .distributions = decoding_.distributions()};
  pass.blocks.is_prefill = prompts && spec().takes_whole_prompts();
  if (!prompts || pass.blocks.is_prefill) pass.blocks.queries = {prompts ? layout.rows : most_rows, pass.segments};

  if (!prompts) ops.run(AdmitDrafts{plan.pieces, decoding_.confidence(), admission_.data(), decoding_.row_counts()});
  ops.run(plan);
  model_.forward(pass, buffers_.activations.first_rows(layout.rows), buffers_.verifying,
                 buffers_.taps.first_rows(layout.rows));
  ops.run(CommitPass{plan.pieces, segments_, plan.verify_results, prompts, plan.state, step_});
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
