#include "commands/bench/profile.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "commands/bench/samples.h"
#include "kernels/ops/absorbed_mla.h"
#include "kernels/ops/admit_drafts.h"
#include "kernels/ops/delta_attention.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/embed.h"
#include "kernels/ops/emit_drafts.h"
#include "kernels/ops/experts.h"
#include "kernels/ops/gather_taps.h"
#include "kernels/ops/gqa_attention.h"
#include "kernels/ops/mix_residuals.h"
#include "kernels/ops/mla_attention.h"
#include "kernels/ops/norm_rope_and_cache.h"
#include "kernels/ops/overlap.h"
#include "kernels/ops/plan_pass.h"
#include "kernels/ops/plan_round.h"
#include "kernels/ops/rescore.h"
#include "kernels/ops/rope_and_cache.h"
#include "kernels/ops/sampling.h"
#include "kernels/ops/verification.h"
#include "runtime/engine/download.h"

namespace dspark {
namespace {

/// Passes on a round's first `limit` operations and drops the rest, noting what each is.
class TruncatedRound final : public Operations, public Group {
 public:
  /// With this limit it also waits for each routing and reads it, so it cannot be captured.
  static constexpr size_t kWhole = std::numeric_limits<size_t>::max();

  TruncatedRound(Rank& rank, size_t limit, int keys) : Group(rank.device()), rank_(rank), limit_(limit), keys_(keys) {}

  const std::vector<OperationTime>& seen() const { return seen_; }

  void run(const Linear& op) override { pass(op, op.weight.name, of_gemm(op)); }
  void run(const GatedLinear& op) override { pass(op, op.weight.name, of_gemm(op)); }
  void run(const AddNorm& op) override { pass(op, "norm", of_reading(op.sum)); }
  void run(const Quantise& op) override { pass(op, "quantise", of_reading(op.in)); }
  void run(const Rescore& op) override { pass(op, "rescore", {}); }
  void run(const Embed& op) override { pass(op, "embed", of_reading(op.out)); }
  void run(const RopeAndCache& op) override { pass(op, "rope_and_cache", of_reading(op.latents)); }
  void run(const EmitDrafts& op) override { pass(op, "confidence", of_reading(op.hidden)); }

  void run(const GatherTaps& op) override { pass(op, "gather_taps", of_reading(op.out)); }
  void run(const PlanRound& op) override { pass(op, "plan", of_reading(op.gather.out)); }
  void run(const AdmitDrafts& op) override { pass(op, "plan", {}); }
  void run(const PlanPass& op) override { pass(op, "plan", {}); }
  void run(const CommitPass& op) override { pass(op, "commit", {}); }
  void run(const WeighLogits& op) override { pass(op, "weigh_logits", {1.0 * op.logits.bytes()}); }
  void run(const DrawDrafts& op) override { pass(op, "draw_drafts", {1.0 * op.logits.bytes()}); }

  void run(const MlaAttention& op) override { pass(op, "attention", of_attention(op)); }
  void run(const MlaQueries& op) override {
    const Cost projecting = of_gemm(op.to_queries);
    const Cost absorbing = of_gemm(op.absorb_keys);
    pass(op, "queries", {projecting.bytes + absorbing.bytes, projecting.flops + absorbing.flops});
  }
  /// Attention counts with a merge of its own, so W_UV is left with what it adds to that.
  void run(const MlaValues& op) override {
    const bool attends = admit("attention", of_attention(op.attention));
    if (admit(op.to_values.weight.name, of_gemm(op.to_values))) {
      rank_.device().run(op);
    } else if (attends) {
      rank_.device().run(op.attention);
    }
  }

  void run(const NormRopeAndCache& op) override { pass(op, "norm_rope_and_cache", of_reading(op.qkv)); }
  void run(const GqaAttention& op) override {
    const int block_rows = op.queries.rows / op.sequences.count;
    const double keys = keys_of(op.sequences, op.mask, block_rows);
    pass(op, "attention", {keys * op.cache.heads * op.cache.row_bytes(), 4 * keys * block_rows * op.queries.cols});
  }
  void run(const MarkovChain& op) override {
    Weight every_step = op.projection;
    every_step.groups = op.steps;
    pass(op, "markov_chain", of_gemm(every_step, op.base.rows));
  }

  void run(const DeltaAttention& op) override { pass(op, "delta_attention", of_states(op.memory, op.segments)); }
  void run(const FoldRecords& op) override {
    pass(op, "fold_records", {2 * op.memory.layers * of_states(op.memory, op.segments).bytes});
  }
  void run(const DispatchRows& op) override { pass(op, "dispatch_rows", of_reading(op.in)); }
  void run(const CombineExperts& op) override { pass(op, "combine_experts", of_reading(op.expert_rows)); }
  void run(const MixResiduals& op) override { pass(op, "mix_residuals", {op.candidates() * of_reading(op.sum).bytes}); }
  void run(const Add& op) override { pass(op, "add", of_reading(op.values)); }
  void run(const SigmoidGate& op) override { pass(op, "output_gate", of_reading(op.values)); }
  void run(const BestTokens& op) override { pass(op, "best_tokens", of_reading(op.logits)); }
  void run(const Softmax& op) override { pass(op, "softmax", of_reading(op.logits)); }
  void run(const VerifyGreedy& op) override { pass(op, "verify", {}); }
  void run(const VerifySampled& op) override { pass(op, "verify", {}); }

  void run(const Route& op) override {
    pass(op, "route", of_gemm({.outputs = op.router.rows, .inputs = op.router.cols}, op.in.rows));
    if (limit_ == kWhole) starts_ = download(rank_.device(), Matrix<int32_t>{op.starts, 1, op.experts.size() + 1});
  }

  /// The GEMMs aside count first, so the main work is left with the time that they do not hide.
  void run(const Overlap& op) override {
    size_t admitted = 0;
    for (const Linear& gemm : op.aside) admitted += admit(gemm.weight.name, of_gemm(gemm)) ? 1 : 0;
    admitted > 0 ? rank_.device().run(Overlap{op.aside.first(admitted), op.main}) : op.main();
  }

  void sum(Matrix<Bf16> partial) override {
    if (rank_.world().size() > 1 && admit("sum", of_reading(partial))) rank_.group().sum(partial);
  }

  void reduce(Matrix<Bf16> partial, const Epilogue& epilogue) override {
    if (admit("reduce_and_norm", of_reading(partial))) rank_.group().reduce(partial, epilogue);
  }

  void argmax(std::span<Candidate> candidates) override {
    if (rank_.world().size() > 1 && admit("argmax_exchange", {})) rank_.group().argmax(candidates);
  }

 private:
  double keys_of(const Sequences& sequences, const AttentionMask& mask, int block_rows) const {
    return 1.0 * sequences.count * std::min(keys_, mask.reach() + block_rows);
  }
  Cost of_attention(const MlaAttention& op) const {
    const double keys = keys_of(op.sequences, op.mask, op.rows.most);
    return {keys * op.cache.row_bytes(),
            2 * keys * op.rows.most * op.heads * (op.cache.row_width() + op.cache.latent_width)};
  }
  static Cost of_reading(Matrix<const Bf16> matrix) { return {.bytes = static_cast<double>(matrix.bytes())}; }
  static Cost of_gemm(const Weight& weight, int rows) {
    return {.bytes = static_cast<double>(weight.bytes()),
            .flops = 2.0 * weight.groups * weight.outputs * weight.inputs * rows};
  }

  static Cost of_states(const DeltaMemory& memory, Segments segments) {
    return {.bytes = 1.0 * segments.size() * memory.heads * memory.width * memory.width * sizeof(float)};
  }

  template <class Gemm>
  Cost of_gemm(const Gemm& op) const {
    if (!op.routing || starts_.empty()) return of_gemm(op.weight, op.in.rows);
    const Cost each = of_gemm(op.weight.only(0), starts_.back());
    const int chosen =
        std::transform_reduce(starts_.begin() + 1, starts_.end(), starts_.begin(), 0, std::plus(), std::greater());
    return {chosen * each.bytes, each.flops};
  }

  void copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes, int rows) override {
    if (!admit("copy", {.bytes = 1.0 * bytes * rows})) return;
    const auto cols = static_cast<int>(bytes);
    rank_.device().copy<std::byte>(
        {static_cast<std::byte*>(to), rows, cols, static_cast<int64_t>(to_stride)},
        {static_cast<const std::byte*>(from), rows, cols, static_cast<int64_t>(from_stride)});
  }

  bool admit(const char* name, Cost cost) {
    seen_.push_back({.name = name, .calls = 1, .cost = cost});
    return seen_.size() <= limit_;
  }

  template <class Op>
  void pass(const Op& op, const char* name, Cost cost) {
    if (admit(name, cost)) rank_.device().run(op);
  }

  Rank& rank_;
  size_t limit_;
  int keys_;
  std::vector<OperationTime> seen_;
  /// Each expert's first row, in the last routing.
  std::vector<int32_t> starts_;
};

std::vector<OperationTime> list_calls(Rank& rank, const Enqueue& enqueue, int keys) {
  TruncatedRound whole(rank, TruncatedRound::kWhole, keys);
  enqueue(whole, whole);
  rank.group().wait();
  return whole.seen();
}

/// The time of the round's first 0, 1, .. `operations` operations.
std::vector<double> time_truncated_rounds(Rank& rank, const Enqueue& enqueue, const Work& replay, size_t operations) {
  constexpr int kRepeats = 9;
  Device& device = rank.device();
  std::vector<Work> graphs;
  for (size_t limit = 0; limit <= operations; ++limit) {
    graphs.push_back(device.capture_graph([&rank, &enqueue, limit] {
      TruncatedRound truncated(rank, limit, 0);
      enqueue(truncated, truncated);
    }));
  }
  // In turns, so that a drifting clock touches all alike.
  std::vector<std::vector<double>> times(graphs.size());
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    for (size_t i = 0; i < graphs.size(); ++i) {
      replay();  // leaves the caches as a round finds them
      times[i].push_back(device.time(graphs[i]));
    }
  }
  rank.group().wait();
  // A CPU is shared with other work, which only ever adds time.
  const bool is_shared = device.kind() == DeviceKind::kCpu;
  std::vector<double> typical(times.size());
  std::ranges::transform(times, typical.begin(), [&](const std::vector<double>& values) {
    return is_shared ? std::ranges::min(values) : Samples(values).median();
  });
  return typical;
}

}  // namespace

Floor floor_of(Rank& rank, const Enqueue& enqueue, int keys, const Ceilings& ceilings) {
  Floor floor;
  for (const OperationTime& call : list_calls(rank, enqueue, keys)) {
    if (call.cost.flops > 0) floor = {floor.bytes + call.cost.bytes, floor.ms + ceilings.floor_ms(call.cost)};
  }
  return floor;
}

std::vector<OperationTime> profile_of(Rank& rank, const Enqueue& enqueue, const Work& replay, int keys) {
  const std::vector<OperationTime> calls = list_calls(rank, enqueue, keys);
  const std::vector<double> ends = time_truncated_rounds(rank, enqueue, replay, calls.size());
  std::vector<OperationTime> totals{{.name = "launch", .calls = 1, .ms = ends[0]}};
  for (size_t i = 0; i < calls.size(); ++i) {
    auto total = std::ranges::find(totals, calls[i].name, &OperationTime::name);
    if (total == totals.end()) total = totals.insert(total, {.name = calls[i].name});

    ++total->calls;
    total->ms += ends[i + 1] - ends[i];
    total->cost.bytes += calls[i].cost.bytes;
    total->cost.flops += calls[i].cost.flops;
  }
  return totals;
}

}  // namespace dspark
