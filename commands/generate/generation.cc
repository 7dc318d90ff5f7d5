#include "commands/generate/generation.h"

#include <algorithm>
#include <deque>
#include <list>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "commands/experiment/experiment.h"
#include "commands/generate/speculation.h"
#include "commands/schedule/scheduler.h"
#include "runtime/drafter/packed_taps.h"
#include "runtime/engine/errors.h"

namespace dspark {
namespace {

/// A prompt that is being completed.
struct ActiveRequest {
  const Prompt* prompt = nullptr;
  int request = 0;
  /// What of its prompt no pass has been given.
  std::span<const int32_t> unsent;
  /// The tokens left of its limit, as far as its passes have been read.
  int tokens_left = 0;
  /// The most new tokens that the queued passes may bring.
  int promised = 0;
  /// The tokens that the target has processed and kept, as far as its passes have been read.
  int length = 0;
  /// What the oldest pass that has not been read verifies, and whether that came from the drafter.
  Draft draft;
  bool is_drafted = false;
  /// Whether drafts follow the last pass that was queued for it.
  bool awaits_drafts = false;
  bool finished = false;
  Completion result;

  /// Whether a pass after those that are queued might be wasted on it.
  bool may_end() const { return finished || promised >= tokens_left; }
  bool can_leave() const { return finished && promised == 0; }
};

struct QueuedPass {
  struct Member {
    ActiveRequest* active = nullptr;
    int promised = 0;
    /// Its share of the pass's time.
    double share = 0;
  };

  bool prompts = false;
  std::vector<Member> members;
};

class Generation {
 public:
  Generation(Target& target, Drafter* drafter, std::span<const Prompt> prompts, const GenerateOptions& options,
             uint64_t seed, const CostTable& costs, const AfterToken& after_token)
      : target_(target),
        speculation_(drafter, target),
        prompts_(prompts),
        options_(options),
        seed_(seed),
        after_token_(after_token) {
    if (drafter == nullptr || costs.empty()) return;
    scheduler_.emplace(costs, setup_.drafts, drafter->info().has_confidence);
    plan_ = scheduler_->plan(
        std::clamp(static_cast<int>(prompts.size()), 1, std::min(setup_.runtime.max_batch, costs.back().batch)),
        /*drains=*/false);
  }

  // Prompts get one pass for each of the others', so a long one delays them by no more than a chunk at a time.
  void run(const std::function<void(Completion)>& on_finish) {
    for (admit(); !active_.empty(); admit()) {
      prefill();
      catch_up();
      decode();
      catch_up();
      retire(on_finish);
    }
    if (next_ < prompts_.size())
      fail("prompt {}: the cache has no room for it, though it is empty", prompts_[next_].id);
  }

 private:
  /// In order, so that short requests cannot starve a long one. Each reserves its whole length, so none waits later.
  void admit() {
    for (; next_ < prompts_.size(); ++next_) {
      const Prompt& prompt = prompts_[next_];
      const uint64_t seed = request_seed(seed_, prompt.id);
      const std::optional<int> request = target_.open(reservation_of(prompt, options_, setup_.drafts), seed);
      if (!request) return;
      if (!speculation_.open(*request, {setup_.decoding.temperature, seed, reservation_of(prompt, options_, 0)})) {
        target_.close(*request);
        return;
      }
      active_.push_back({.prompt = &prompt,
                         .request = *request,
                         .unsent = prompt.tokens,
                         .tokens_left = prompt.max_new_tokens(options_),
                         .result = {.index = next_}});
    }
  }

  void prefill() {
    QueuedPass pass{.prompts = true};
    std::vector<Target::PromptPiece> pieces;
    int room = target_.spec().prompt_blocks() * kPromptBlockRows;
    for (ActiveRequest& active : active_) {
      const int rows = std::min(room, static_cast<int>(active.unsent.size()));
      if (rows == 0) continue;
      pieces.push_back({active.request, active.unsent.first(rows), rows == std::ssize(active.unsent)});
      pass.members.push_back({&active, pieces.back().is_last ? 1 : 0, static_cast<double>(rows)});
      active.unsent = active.unsent.subspan(rows);
      room -= round_up(rows, kPromptBlockRows);
    }
    if (!pieces.empty()) target_.prefill(pieces, queue(std::move(pass)));
  }

  void decode() {
    QueuedPass pass;
    for (ActiveRequest& active : active_) {
      if (active.unsent.empty() && !active.may_end()) pass.members.push_back({.active = &active, .share = 1});
    }
    if (pass.members.empty()) return;
    if (scheduler_) plan_ = scheduler_->plan(static_cast<int>(pass.members.size()), next_ == prompts_.size());
    if (speculation_.crosses_host() && plan_.drafts) draft_on_host(pass);
    std::vector<Target::Block> blocks;
    for (QueuedPass::Member& member : pass.members) {
      blocks.push_back({member.active->request, drafts_to_verify(*member.active)});
      member.promised = 1 + std::min(blocks.back().drafts, plan_.admission.drafts);
    }
    target_.verify(blocks, queue(std::move(pass)), plan_.admission);
  }

  int drafts_to_verify(const ActiveRequest& active) const {
    if (!speculation_.drafts_for(active.request) || !active.awaits_drafts) return 0;
    // Behind a queued pass, the host has not seen the drafts.
    const int drafts = queue_.empty() ? confident_length(active.draft, options_.confidence_threshold) : setup_.drafts;
    return scheduler_ ? std::min(drafts, active.tokens_left - 1) : drafts;
  }

  static std::vector<int> requests_of(const QueuedPass& pass) {
    std::vector<int> requests(pass.members.size());
    std::ranges::transform(pass.members, requests.begin(), [](const auto& member) { return member.active->request; });
    return requests;
  }

  /// Notes a pass that is about to be enqueued, and returns what follows it.
  Target::Drafting queue(QueuedPass pass) {
    double total = 0;
    for (const QueuedPass::Member& member : pass.members) total += member.share;
    for (QueuedPass::Member& member : pass.members) {
      member.share /= total;
      member.active->promised += member.promised;
      member.active->awaits_drafts = speculation_.takes_steps() && plan_.drafts;
    }
    return speculation_.drafting(requests_of(queue_.emplace_back(std::move(pass))), plan_.drafts);
  }

  void draft_on_host(const QueuedPass& pass) {
    std::vector<int32_t> anchors(pass.members.size());
    std::ranges::transform(pass.members, anchors.begin(),
                           [](const auto& member) { return member.active->result.tokens.back(); });
    const Stopwatch stopwatch;
    std::vector<Draft> drafts = blaming(pass, [&] { return speculation_.propose(requests_of(pass), anchors); });
    const Seconds time = stopwatch.elapsed();
    for (size_t i = 0; i < drafts.size(); ++i) {
      ActiveRequest& active = *pass.members[i].active;
      target_.feed(active.request, anchors[i], drafts[i]);
      active.is_drafted = active.awaits_drafts = !drafts[i].tokens.empty();
      active.draft = std::move(drafts[i]);
    }
    count_draft_step(pass, time);
  }

  /// Reads all passes, or all but the last if the next can be planned without it. The device then never waits for the
  /// host. Requests that may end sit the next pass out, unless they are so many that waiting costs less.
  void catch_up() {
    const bool host_needs_results = speculation_.crosses_host() || options_.confidence_threshold > 0 ||
                                    options_.captures || setup_.decoding.keeps_logits;
    const auto should_wait = [&] {
      return host_needs_results ||
             is_worth_waiting_for(std::ranges::count_if(active_, &ActiveRequest::may_end), std::ssize(active_));
    };
    while (std::ssize(queue_) > (should_wait() ? 0 : 1)) read();
  }

  void read() {
    const QueuedPass pass = std::move(queue_.front());
    queue_.pop_front();
    PassReport report = blaming(pass, [&] { return target_.read(); });
    if (scheduler_ && !pass.prompts) learn_from(pass, report);
    for (size_t i = 0; i < pass.members.size(); ++i) {
      ActiveRequest& active = *pass.members[i].active;
      active.promised -= pass.members[i].promised;
      if (!active.finished) advance(active, report.replies[i], pass.prompts);
    }
    if (speculation_.takes_steps()) count_draft_step(pass, report.drafter_time);

    const Seconds all = take_time(pass, report);
    const Seconds drafting =
        std::min(speculation_.take_time() + (speculation_.takes_steps() ? report.drafter_time : Seconds{}), all);
    for (const QueuedPass::Member& member : pass.members) {
      RequestCost& cost = member.active->result.cost;
      (pass.prompts ? cost.prefill_s : cost.draft_s) += member.share * drafting.count();
      (pass.prompts ? cost.prefill_s : cost.verify_s) += member.share * (all - drafting).count();
      cost.device_s += member.share * (report.target_time + report.drafter_time).count();
      if (!pass.prompts) cost.verify_steps.add(report.target_time, static_cast<int>(pass.members.size()));
    }
  }

  /// The host's time since the last pass was read. If one of the other kind has been queued meanwhile, whatever this
  /// one did not take on the device went into queueing that, and is left for it.
  Seconds take_time(const QueuedPass& pass, const PassReport& report) {
    const Seconds all = std::exchange(since_read_, {}).elapsed() + left_time_;
    const bool shares = !queue_.empty() && queue_.front().prompts != pass.prompts;
    left_time_ = shares ? std::max(all - report.target_time - report.drafter_time, Seconds{}) : Seconds{};
    return all - left_time_;
  }

  void learn_from(const QueuedPass& pass, const PassReport& report) {
    std::vector<Scheduler::Round> rounds;
    for (size_t i = 0; i < pass.members.size(); ++i) {
      const ActiveRequest& active = *pass.members[i].active;
      const TargetReply& reply = report.replies[i];
      if (active.is_drafted)
        rounds.push_back({active.draft.confidence, reply.verified, reply.kept - 1, active.tokens_left});
    }
    scheduler_->observe(rounds);
  }

  static void count_draft_step(const QueuedPass& pass, Seconds time) {
    const auto is_drafted = [](const QueuedPass::Member& member) { return member.active->is_drafted; };
    const auto batch = static_cast<int>(std::ranges::count_if(pass.members, is_drafted));
    for (const QueuedPass::Member& member : pass.members) {
      if (is_drafted(member)) member.active->result.cost.draft_steps.add(time, batch);
    }
  }

  void advance(ActiveRequest& active, TargetReply& reply, bool prompts) {
    Completion& result = active.result;
    const int position = std::exchange(active.length, active.length + reply.kept);
    const int accepted = prompts ? 0 : reply.kept - 1;
    const int64_t had = result.cost.new_tokens;
    for (int i = 0; i <= accepted && active.length >= std::ssize(active.prompt->tokens) && !active.finished; ++i) {
      emit(active, i < accepted ? active.draft.tokens[i] : reply.next);
      if (options_.top_logits == 0) continue;
      const size_t vocabulary = target_.spec().config.vocabulary;
      result.top_logits.emplace_back(std::span(reply.logits).subspan(i * vocabulary, vocabulary), options_.top_logits);
    }
    if (std::exchange(active.is_drafted, false)) {
      result.rounds.push_back({position, {active.draft.tokens, active.draft.confidence}, reply.verified, accepted});
      result.cost.verified_drafts += reply.verified;
      result.cost.round_tokens += result.cost.new_tokens - had;
    }
    if (options_.captures && target_.spec().shape.shard.rank == 0) {
      const size_t held = result.taps.size();
      result.taps.resize(held + reply.taps.rows * reply.taps.stride());
      pack(reply.taps, reinterpret_cast<std::byte*>(result.taps.data() + held));
    }
    if (active.finished) return;
    if (!speculation_.takes_steps()) {
      speculation_.extend(active.request, reply.taps, active.length);
      return;
    }
    if (reply.status == StepStatus::kNotFinite) refuse_as_not_finite(active);
    speculation_.settle(active.request, reply);
    active.draft = std::move(reply.draft);
    active.is_drafted = reply.status == StepStatus::kDrafted;
  }

  void emit(ActiveRequest& active, int32_t token) {
    active.result.tokens.push_back(token);
    active.result.is_stopped =
        (after_token_ && after_token_(active.result)) || std::ranges::count(options_.stop_tokens.value(), token) > 0;
    active.finished = --active.tokens_left == 0 || active.result.is_stopped;
    ++active.result.cost.new_tokens;
  }

  void retire(const std::function<void(Completion)>& on_finish) {
    for (ActiveRequest& active : active_) {
      if (!active.can_leave()) continue;
      speculation_.close(active.request);
      target_.close(active.request);
      active.result.drafter_failure = speculation_.failure();
      on_finish(std::move(active.result));
    }
    active_.remove_if([](const ActiveRequest& active) { return active.can_leave(); });
  }

  [[noreturn]] static void refuse_as_not_finite(const ActiveRequest& active) {
    refuse("prompt {}: at position {}, {}", active.prompt->id, active.length, NonFiniteLogits::kCause);
  }

  /// Names the prompt whose logits a model finds not finite.
  template <class Call>
  static std::invoke_result_t<Call> blaming(const QueuedPass& pass, const Call& call) {
    try {
      return call();
    } catch (const NonFiniteLogits& error) {
      refuse_as_not_finite(*pass.members[error.request()].active);
    }
  }

  Target& target_;
  const TargetSetup& setup_ = target_.spec().setup;
  Speculation speculation_;
  std::span<const Prompt> prompts_;
  const GenerateOptions& options_;
  uint64_t seed_;
  const AfterToken& after_token_;

  std::optional<Scheduler> scheduler_;
  /// The last that it made, which holds for prompts too.
  Scheduler::Plan plan_{Target::kAllDrafts};

  size_t next_ = 0;
  std::list<ActiveRequest> active_;
  std::deque<QueuedPass> queue_;
  Stopwatch since_read_;
  Seconds left_time_{};
};

}  // namespace

int reservation_of(const Prompt& prompt, const GenerateOptions& options, int drafts) {
  return static_cast<int>(prompt.tokens.size()) + prompt.max_new_tokens(options) + drafts;
}

void generate(Target& target, Drafter* drafter, std::span<const Prompt> prompts, const GenerateOptions& options,
              uint64_t seed, const std::function<void(Completion)>& on_finish, const CostTable& costs,
              const AfterToken& after_token) {
  Generation(target, drafter, prompts, options, seed, costs, after_token).run(on_finish);
}

}  // namespace dspark
