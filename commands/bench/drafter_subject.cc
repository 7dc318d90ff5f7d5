#include <algorithm>

#include "commands/bench/subjects.h"
#include "runtime/drafter/drafter_engine.h"
#include "runtime/drafter/step_checks.h"
#include "runtime/engine/download.h"

namespace dspark {
namespace {

class DrafterSubject final : public BenchSubject {
 public:
  DrafterSubject(LocalDrafter& drafter, RequestOptions sampling)
      : drafter_(drafter),
        sampling_(std::move(sampling)),
        noise_(arena_.matrix<Bf16>(spec_.setup.runtime.prefill_rows, spec_.config.taps() * spec_.config.tap_width)) {
    device_.fill({.out = noise_});
  }

  Rank& rank() const override { return engine_.rank(); }
  MemoryUse memory() const override { return engine_.memory(); }

  void open(const RoundLoad& load) override {
    const int settled = load.context - load.block_rows - load.new_rows;
    // A lone share embeds only its own tokens.
    const Range vocabulary =
        spec_.setup.runtime.one_rank_of > 1 ? spec_.shape.vocabulary : Range{0, spec_.config.vocabulary};
    requests_.reserve(load.batch);
    for (int r = 0; r < load.batch; ++r) {
      batch_.push_back(
          &requests_.emplace_back(drafter_.open({sampling_.temperature, sampling_.seed + r, settled + load.new_rows})));
      extend(requests_.back(), settled);
      row_starts_.set(r + 1, (r + 1) * load.new_rows);
      positions_.set(r, settled);
      anchors_.set(r, vocabulary.begin + r % std::max(vocabulary.size(), 1));
    }
    for (Mirror<int32_t>* array : {&row_starts_, &positions_, &anchors_}) array->send();
    taps_ = taps_of(load.batch * load.new_rows);
    step_ = {.batch = load.batch,
             .taps = {&taps_, 1},
             .row_starts = row_starts_.data(),
             .positions = positions_.data(),
             .anchors = anchors_.data(),
             .requests = batch_,
             .tokens = tokens_,
             .confidence = confidence_};
    std::vector<RequestId> ids(requests_.size());
    std::ranges::transform(requests_, ids.begin(), &Request::id);
    device_step_ = checked_step(step_, drafter_.info(), /*has_callers_cache=*/false, device_);
    drafter_.complete(device_step_, ids);
    if (device_step_.requests.temperatures != nullptr) device_step_.out.distributions = distributions_;
  }

  void call() override {
    drafter_.step(step_);
    rank().group().wait();
  }

  void enqueue(Operations& ops, Group& group) override { engine_.enqueue(device_step_, ops, group); }

  double floor_ms(const RoundLoad& load, const Ceilings& ceilings) override {
    return dspark::floor_ms(spec_.config, spec_.shape.ranks, load, ceilings, spec_.options().window);
  }

  void add_details(RoundTimes& times, const std::function<double()>& time_round) override {
    const bool samples = device_step_.requests.temperatures != nullptr;
    if (!spec_.options().certified_argmax || samples || step_.batch > kMaxCertifiedRequests) return;
    const auto rescored = [&] { return download(device_, Matrix<uint64_t>{engine_.activations().rescored, 1, 1})[0]; };
    const uint64_t before = rescored();
    call();
    const auto rows = static_cast<double>(rescored() - before);

    // With errors this large, no token is ever ruled out.
    const int share = padded(spec_.shape.draft_vocabulary);
    const Matrix<float> errors{const_cast<float*>(engine_.weights().error_norms("coarse_lm_head")), 1, share};
    const std::vector<float> saved = download(device_, errors);
    const std::vector<float> huge(share, 1e30F);
    device_.copy(errors, {huge.data(), 1, share});
    times.certification = {rows / step_.batch / spec_.draft_tokens(), time_round()};
    device_.copy(errors, {saved.data(), 1, share});
    device_.wait();
  }

  void close() override {
    batch_.clear();
    requests_.clear();
  }

  void prefill(int tokens) override {
    Request request = drafter_.open({.reserve_tokens = tokens});
    extend(request, tokens);
    drafter_.propose({}, {});
  }

  double prefill_floor_ms(int tokens, const Ceilings& ceilings) override {
    return ceilings.floor_ms(context_cost(spec_.config, spec_.shape.ranks, tokens));
  }

 private:
  Taps taps_of(int rows) const {
    return {.data = noise_.data,
            .rows = rows,
            .taps = spec_.config.taps(),
            .width = spec_.config.tap_width,
            .on_device = true};
  }

  void extend(Request& request, int rows) const {
    for (; rows > 0; rows -= noise_.rows) request.extend(taps_of(std::min(rows, noise_.rows)));
  }

  LocalDrafter& drafter_;
  RequestOptions sampling_;
  const DrafterEngine& engine_ = drafter_.engine();
  const DrafterSpec& spec_ = engine_.spec();
  Device& device_ = engine_.rank().device();
  int max_batch_ = spec_.setup.runtime.max_batch;
  Arena arena_{device_};
  Matrix<Bf16> noise_;
  Mirror<int32_t> row_starts_{device_, max_batch_ + 1};
  Mirror<int32_t> positions_{device_, max_batch_};
  Mirror<int32_t> anchors_{device_, max_batch_};
  int32_t* tokens_ = arena_.array<int32_t>(max_batch_ * spec_.draft_tokens());
  float* confidence_ = arena_.array<float>(max_batch_ * spec_.draft_tokens());
  /// A sampled round is timed with what its verifier needs.
  Distribution* distributions_ =
      arena_.array<Distribution>(spec_.options().samples() ? max_batch_ * spec_.draft_tokens() : 0);

  std::vector<Request> requests_;
  std::vector<const Request*> batch_;
  Taps taps_;
  Step step_;
  DeviceStep device_step_;
};

}  // namespace

std::unique_ptr<BenchSubject> bench_subject(LocalDrafter& drafter, const RequestOptions& sampling) {
  return std::make_unique<DrafterSubject>(drafter, sampling);
}

}  // namespace dspark
