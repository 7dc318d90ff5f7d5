#include "runtime/drafter/drafter_engine.h"

#include <algorithm>

#include "kernels/ops/gather_taps.h"
#include "kernels/phase.h"
#include "runtime/drafter/borrowing.h"
#include "runtime/drafter/packed_taps.h"

namespace dspark {
namespace {

PlanRound allocate_plan(const DrafterSpec& spec, Arena& arena) {
  const int batch = spec.setup.runtime.max_batch;
  return {
      .context_positions = arena.array<int32_t>(spec.setup.runtime.prefill_rows),
      .tokens = arena.array<int32_t>(batch * spec.block_rows()),
      .samplers = arena.array<Sampler>(batch),
      .status = arena.array<StepStatus>(batch),
      .candidates = arena.matrix<Candidate>(DrafterBatch::candidate_rows(spec.draft_tokens(), spec.shape.ranks), batch),
      .vocabulary = spec.config.vocabulary,
      .mask_token = spec.config.mask_token,
      .max_positions = spec.config.max_positions};
}

}  // namespace

DrafterEngine::DrafterEngine(OpenedModel<DrafterSpec>& model)
    : Engine(model),
      vocabulary_(spec().config, arena(), rank().device()),
      model_({spec().config, spec().shape, weights(), upload_rope(spec().config.rope, arena(), rank().device()),
              vocabulary_, spec().options().certified_argmax}),
      context_(ContextActivations::allocate(arena(), spec().config, spec().shape, spec().setup.runtime.prefill_rows)),
      activations_(spec().allocate_activations(arena())),
      plan_(allocate_plan(spec(), arena())) {
  copy_lent_rows(spec(), weights(), rank().device(), rank().threads());
}

void DrafterEngine::load(const DrafterFiles& files) {
  Engine::load(files);
  vocabulary_.assign(files.draft_tokens, own_weights());
}

void DrafterEngine::bind_cache(const CachePool& pool) {
  rank().world().agree([&] { cache().check(pool); });
  rank().group().wait();
  rank().world().agree([&] { cache().bind(pool); });
  capture();
}

void DrafterEngine::reload(const std::filesystem::path& folder) {
  std::unique_ptr<DrafterFiles> files;
  rank().world().agree([&] {
    if (read_drafter_config(folder) != spec().config) {
      refuse("{} describes another model than the one that is running; only weights can be reloaded",
             (folder / "config.json").string());
    }
    files = spec().open_files(folder);
  });
  check_same_checkpoint(folder, files.get(), rank().world());
  rank().device().activate();
  rank().group().wait();
  cache().pool().start_epoch();
  is_damaged_ = true;
  rank().world().agree([&] { load(*files); });
  is_damaged_ = false;
}

// Each batch bucket comes with no context rows, with as many as half of its drafts would add, and with all.
std::vector<PassShape> DrafterEngine::captured_shapes() const {
  const int drafts = spec().draft_tokens();
  // Never launched: capturing a full chunk of a prompt has BLAS load its code now, not during the first request.
  std::vector<PassShape> shapes{{.rows = context_.taps.rows}};
  if (drafts == 0) return shapes;
  for (const int requests : size_buckets(spec().setup.runtime.max_batch)) {
    for (const int rows_each : {0, ceil_div(drafts + 1, 2), drafts + 1}) {
      const int rows = std::min(requests * rows_each, context_.taps.rows);
      for (const bool samples : {false, spec().options().samples()}) shapes.push_back({samples, requests, rows});
    }
  }
  return shapes;
}

void DrafterEngine::enqueue(const DeviceStep& step, Operations& ops, Group& group, bool as_graph) const {
  const bool drafts = step.batch > 0 && spec().draft_tokens() > 0;
  const Phase phase(drafts ? "round" : "prefill");
  PassShape needed{step.requests.temperatures != nullptr, step.batch, step.requests.rows};
  if (!drafts || !graphs().fitting(needed)) {
    // A prompt's rows take far longer to compute than to launch. Rounding bounds the shapes that BLAS must plan for.
    for (Range chunk; chunk.end < needed.rows;) {
      chunk = {chunk.end, std::min(chunk.end + context_.taps.rows, needed.rows)};
      const PassShape shape{.rows = std::min(round_up(chunk.size(), 16), context_.taps.rows)};
      prepare(step, chunk, shape, ops);
      forward(shape, ops, group);
    }
    needed.rows = 0;
  }
  if (!drafts) return;
  const PassShape shape = graphs().fitting(needed).value();
  prepare(step, {0, needed.rows}, shape, ops);
  as_graph ? graphs().launch(shape) : forward(shape, ops, group);
  emit(step, shape, ops);
}

BlockPlan DrafterEngine::block_plan(PassShape shape) const {
  return cache().block_plan(shape.requests, shape.requests * spec().block_rows());
}

DrafterBatch DrafterEngine::batch_of(PassShape shape) const {
  return {.context = {shape.rows, plan_.context_positions, cache().context_slots()},
          .blocks = Blocks::of(block_plan(shape), plan_.tokens),
          .drafts = spec().draft_tokens(),
          .samplers = shape.samples ? plan_.samplers : nullptr,
          .candidates = {plan_.candidates.data, plan_.candidates.rows, shape.requests}};
}

void DrafterEngine::prepare(const DeviceStep& step, Range rows, PassShape shape, Operations& ops) const {
  PlanRound plan = plan_;
  if (!step.taps.empty() && rows.size() > 0) plan.gather = gathering(step.taps, rows, context_.taps);
  plan.requests = step.requests;
  plan.tables = step.tables;
  plan.context = Range{0, shape.rows}.moved(rows.begin);
  plan.context_slots = cache().context_slots();
  plan.blocks = block_plan(shape);
  plan.candidates = batch_of(shape).candidates;
  ops.run(plan);
}

void DrafterEngine::forward(PassShape shape, Operations& ops, Group& group) const {
  const DrafterPass pass{ops, group, cache().view(), batch_of(shape)};
  if (shape.rows > 0) model_.encode_context(pass, context_.first_rows(shape.rows));
  if (shape.requests > 0) model_.draft(pass, activations_.first_rows(pass.batch.blocks.rows.count));
}

void DrafterEngine::emit(const DeviceStep& step, PassShape shape, Operations& ops) const {
  const DrafterBatch batch = batch_of(shape);
  const BlockPlan blocks = block_plan(shape);
  EmitDrafts emission = model_.heads().emission(batch, activations_.first_rows(blocks.rows));
  emission.requests = step.batch;
  emission.vocabulary = spec().config.vocabulary;
  emission.planned = plan_.status;
  emission.unmapped = {blocks.unmapped, blocks.tables, blocks.sequences};
  emission.out = step.out;
  ops.run(emission);
}

}  // namespace dspark
