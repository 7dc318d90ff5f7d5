#include "commands/generate/generation.h"

#include <algorithm>
#include <utility>

#include "base/progress.h"
#include "commands/experiment/experiment.h"
#include "commands/generate/speculation.h"
#include "runtime/engine/errors.h"

namespace dspark {
namespace {

/// A prompt that is being completed.
struct ActiveRequest {
  const Prompt* prompt = nullptr;
  int request = 0;
  /// The tokens that the target has processed and kept.
  int length = 0;
  bool finished = false;
  Completion result;

  std::span<const int32_t> unread() const {
    return std::span(prompt->tokens).subspan(std::min<size_t>(length, prompt->tokens.size()));
  }
};

class Generation {
 public:
  Generation(Target& target, Drafter* drafter, std::span<const Prompt> prompts, const GenerateOptions& options,
             uint64_t seed)
      : target_(target), speculation_(drafter), prompts_(prompts), options_(options), seed_(seed) {}

  // Prompts get one pass for each of the others', so a long one delays them by no more than a chunk at a time.
  void run(const std::function<void(Completion)>& on_finish, const std::function<void()>& after_step) {
    for (admit(); !active_.empty(); admit()) {
      prefill();
      decode();
      retire(on_finish);
      after_step();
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
      active_.push_back({.prompt = &prompt, .request = *request, .result = {.index = next_}});
    }
  }

  void prefill() {
    std::vector<ActiveRequest*> active_requests;
    std::vector<Target::SequenceInput> inputs;
    int room = target_.spec().prompt_blocks() * kPromptBlockRows;
    int all_rows = 0;
    for (ActiveRequest& active : active_) {
      const int rows = std::min(room, static_cast<int>(active.unread().size()));
      if (rows == 0) continue;
      active_requests.push_back(&active);
      inputs.push_back({active.request, active.unread().first(rows)});
      all_rows += rows;
      room -= round_up(rows, kPromptBlockRows);
    }
    if (active_requests.empty()) return;

    const Stopwatch stopwatch;
    const std::vector<TargetReply> replies = blaming(active_requests, [&] { return target_.prefill(inputs); });
    const Seconds time = stopwatch.elapsed();
    for (size_t i = 0; i < active_requests.size(); ++i) {
      active_requests[i]->result.cost.prefill_s += time.count() * std::ssize(inputs[i].tokens) / all_rows;
      advance(*active_requests[i], {}, replies[i]);
    }
  }

  void decode() {
    std::vector<ActiveRequest*> active_requests;
    std::vector<int> requests;
    std::vector<int32_t> anchors;
    for (ActiveRequest& active : active_) {
      if (!active.unread().empty() || active.finished) continue;
      active_requests.push_back(&active);
      requests.push_back(active.request);
      anchors.push_back(active.result.tokens.back());
    }
    if (active_requests.empty()) return;

    const std::vector<Draft> drafts = blaming(active_requests, [&] { return speculation_.propose(requests, anchors); });
    const Seconds time = speculation_.take_time();
    const auto drafted = std::ranges::count_if(drafts, [](const Draft& draft) { return !draft.tokens.empty(); });
    const std::vector<TargetReply> replies = verify(active_requests, anchors, drafts);
    for (size_t i = 0; i < active_requests.size(); ++i) {
      Completion& result = active_requests[i]->result;
      const int position = active_requests[i]->length;
      const int accepted = replies[i].kept - 1;
      const int64_t had = result.cost.new_tokens;
      advance(*active_requests[i], std::span(drafts[i].tokens).first(accepted), replies[i]);
      result.cost.draft_s += time.count() / std::ssize(active_requests);
      if (drafts[i].tokens.empty()) continue;
      result.rounds.push_back({position, {drafts[i].tokens, drafts[i].confidence}, accepted});
      result.cost.round_tokens += result.cost.new_tokens - had;
      result.cost.draft_steps.add(time, static_cast<int>(drafted));
    }
  }

  std::vector<TargetReply> verify(std::span<ActiveRequest* const> active_requests, std::span<const int32_t> anchors,
                                  std::span<const Draft> drafts) {
    std::vector<std::vector<int32_t>> blocks(active_requests.size());
    std::vector<Target::SequenceInput> inputs;
    for (size_t i = 0; i < active_requests.size(); ++i) {
      blocks[i] = {anchors[i]};
      std::copy_n(drafts[i].tokens.begin(), confident_length(drafts[i], options_.confidence_threshold),
                  std::back_inserter(blocks[i]));
      inputs.push_back({active_requests[i]->request, blocks[i], drafts[i].probabilities});
    }
    const Stopwatch stopwatch;
    std::vector<TargetReply> replies = blaming(active_requests, [&] { return target_.verify(inputs); });
    const Seconds time = stopwatch.elapsed();
    for (ActiveRequest* active : active_requests) {
      active->result.cost.verify_s += time.count() / std::ssize(active_requests);
      active->result.cost.verify_steps.add(time, static_cast<int>(active_requests.size()));
    }
    return replies;
  }

  void advance(ActiveRequest& active, std::span<const int32_t> accepted, const TargetReply& reply) {
    active.length += reply.kept;
    if (options_.captures && target_.spec().shape.shard.rank == 0) {
      const auto* taps = static_cast<const Bf16*>(reply.taps.data);
      active.result.taps.insert(active.result.taps.end(), taps, taps + reply.taps.rows * reply.taps.stride());
    }
    for (size_t i = 0; i <= accepted.size() && active.unread().empty() && !active.finished; ++i) {
      emit(active, i < accepted.size() ? accepted[i] : reply.next);
      if (options_.top_logits == 0) continue;
      const size_t vocabulary = target_.spec().config.vocabulary;
      active.result.top_logits.emplace_back(std::span(reply.logits).subspan(i * vocabulary, vocabulary),
                                            options_.top_logits);
    }
    if (!active.finished) speculation_.extend(active.request, reply.taps, active.length);
    active.result.cost.draft_s += speculation_.take_time().count();
  }

  void emit(ActiveRequest& active, int32_t token) {
    active.result.tokens.push_back(token);
    active.finished = std::ssize(active.result.tokens) == options_.max_new_tokens ||
                      std::ranges::count(options_.stop_tokens.value(), token) > 0;
    ++active.result.cost.new_tokens;
    progress_.advance(active.finished ? options_.max_new_tokens - std::ssize(active.result.tokens) + 1 : 1);
  }

  void retire(const std::function<void(Completion)>& on_finish) {
    for (ActiveRequest& active : active_) {
      if (!active.finished) continue;
      speculation_.close(active.request);
      target_.close(active.request);
      active.result.drafter_failure = speculation_.failure();
      on_finish(std::move(active.result));
    }
    std::erase_if(active_, [](const ActiveRequest& active) { return active.finished; });
  }

  /// Names the prompt whose logits a model finds not finite.
  template <class Call>
  static std::invoke_result_t<Call> blaming(std::span<ActiveRequest* const> active_requests, const Call& call) {
    try {
      return call();
    } catch (const NonFiniteLogits& error) {
      const ActiveRequest& active = *active_requests[error.request()];
      refuse("prompt {}: at position {}, {}", active.prompt->id, active.length, NonFiniteLogits::kCause);
    }
  }

  Target& target_;
  const TargetSetup& setup_ = target_.spec().setup;
  Speculation speculation_;
  std::span<const Prompt> prompts_;
  const GenerateOptions& options_;
  uint64_t seed_;
  Progress progress_{"generating", std::ssize(prompts_) * options_.max_new_tokens};

  size_t next_ = 0;
  std::vector<ActiveRequest> active_;
};

}  // namespace

int reservation_of(const Prompt& prompt, const GenerateOptions& options, int drafts) {
  return static_cast<int>(prompt.tokens.size()) + options.max_new_tokens + drafts;
}

void generate(Target& target, Drafter* drafter, std::span<const Prompt> prompts, const GenerateOptions& options,
              uint64_t seed, const std::function<void(Completion)>& on_finish,
              const std::function<void()>& after_step) {
  Generation(target, drafter, prompts, options, seed).run(on_finish, after_step);
}

}  // namespace dspark
