#include "commands/bench/kda_layer.h"

#include <algorithm>
#include <string_view>

#include "commands/bench/samples.h"

namespace dspark {
namespace {

/// A model of the target's KDA layers alone, one after another.
TargetSpec chain_of(int layers, const TargetSpec& target, const TargetOptions& options, const Rank& rank) {
  TargetSetup setup = target.setup;
  setup.options = options;
  setup.layers.reset();
  setup.runtime.max_batch = 1;
  TargetConfig config = target.config;
  config.layers.assign(layers, {.kda = true});
  TargetSpec chain(setup, config, {rank.world().rank(), rank.world().size()});
  std::erase_if(chain.weights, [](const WeightSpec& resident) {
    return resident.layer == kNoLayer || resident.name == std::string_view("gate_up_proj") ||
           resident.name == std::string_view("down_proj");
  });
  return chain;
}

class KdaChain {
 public:
  KdaChain(TargetSpec spec, Rank& rank, int rows, DeltaForm form)
      : spec_(std::move(spec)),
        rank_(rank),
        form_(form),
        arena_(rank.device()),
        weights_(spec_.weights, rank.device()),
        memory_(spec_.allocate_memory(arena_)),
        stream_(StreamActivations::allocate(arena_, spec_.config, spec_.shape, rows)),
        kda_(KdaActivations::allocate(arena_, spec_.shape.kda, rows)),
        // Not at position 0, where the state would not be read.
        segment_(upload(Segment{.rows = {0, rows}, .position = 1})),
        result_(upload(make_verify_result((rows - 1) / 2, 0))) {
    weights_.randomise(rank.threads());
    rank.device().fill({.out = stream_.partial});
  }

  KdaTime time(const Ceilings& ceilings, int repeats, bool profile) const {
    Device& device = rank_.device();
    const Enqueue work = [&](Operations& ops, Group& group) { enqueue(ops, group); };
    const Work graph = device.capture_graph([&] { enqueue(device, rank_.group()); });
    const Samples times(rank_.world(), repeats, [&] { return device.time(graph); });
    rank_.group().wait();

    const int layers = spec_.config.depth();
    const Floor floor = floor_of(rank_, work, 0, ceilings);
    KdaTime time{.rows = stream_.partial.rows,
                 .form = form_,
                 .forget_gate = spec_.setup.options.forget_gate,
                 .overlap_gates = spec_.setup.options.overlap_gates,
                 .us = 1e3 * times.median() / layers,
                 .bytes = floor.bytes / layers,
                 .floor_us = 1e3 * floor.ms / layers};
    if (profile) time.profile = profile_of(rank_, work, graph, 0);
    return time;
  }

 private:
  template <class T>
  T* upload(const T& value) {
    const Matrix<T> resident = arena_.matrix<T>(1, 1);
    rank_.device().copy(resident, {&value, 1, 1});
    rank_.device().wait();
    return resident.data;
  }

  void enqueue(Operations& ops, Group& group) const {
    const TargetParts parts{spec_.config, spec_.shape, weights_};
    const TargetPass pass{.ops = ops, .group = group, .memory = memory_, .form = form_, .segments = {segment_, 1}};
    for (int layer = 0; layer < spec_.config.depth(); ++layer) {
      ResidualNorm::before_attention(parts, layer).forward(pass, stream_);
      Kda(spec_.shape.kda, weights_, layer, layer, spec_.config.norm_epsilon)
          .forward(ops, {memory_, form_, pass.segments}, stream_.normed, kda_, stream_.partial);
    }
    if (form_ == DeltaForm::kTentative) ops.run(FoldRecords{pass.segments, result_, memory_});
  }

  TargetSpec spec_;
  Rank& rank_;
  DeltaForm form_;
  Arena arena_;
  Weights weights_;
  DeltaMemory memory_;
  StreamActivations stream_;
  KdaActivations kda_;
  const Segment* segment_;
  const VerifyResult* result_;
};

}  // namespace

std::vector<KdaTime> time_kda_layer(const TargetSpec& target, Rank& rank, const Ceilings& ceilings, int repeats,
                                    bool prompts, bool profile) {
  const TargetOptions& own = target.setup.options;
  std::vector<KdaTime> times;
  // Enough that no layer finds its weights in the cache, and that the graph's launch hardly counts.
  const int layers = rank.device().kind() == DeviceKind::kCuda ? 8 : 1;
  const int rows = 1 + target.setup.drafts;
  for (const ForgetGate forget_gate : {ForgetGate::kLowRank, ForgetGate::kComposed}) {
    for (const bool overlap_gates : {false, true}) {
      const TargetOptions options{.weights = own.weights, .forget_gate = forget_gate, .overlap_gates = overlap_gates};
      const KdaChain chain(chain_of(layers, target, options, rank), rank, rows, delta_form_for(rows));
      const bool is_own = forget_gate == own.forget_gate && overlap_gates == own.overlap_gates;
      times.push_back(chain.time(ceilings, repeats, profile && is_own));
    }
  }
  if (!prompts) return times;
  for (const DeltaForm form : {DeltaForm::kRecurrent, DeltaForm::kChunked}) {
    const KdaChain chain(chain_of(1, target, own, rank), rank, target.prompt_blocks() * kPromptBlockRows, form);
    times.push_back(chain.time(ceilings, std::min(repeats, kMostPrefillRepeats), profile));
  }
  return times;
}

}  // namespace dspark
