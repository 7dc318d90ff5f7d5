#include "commands/replay/replay_loop.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "commands/experiment/experiment.h"
#include "commands/replay/resume.h"
#include "commands/replay/round_cursor.h"
#include "commands/results/round_line.h"
#include "commands/text/tokenizer.h"
#include "runtime/engine/errors.h"

namespace dspark {
namespace {

/// A capture that is being replayed, or is the next to be.
struct ActiveRequest {
  ActiveRequest(Capture opened, int draft_tokens, bool is_traced)
      : capture(std::move(opened)), cursor(capture, draft_tokens, is_traced) {}

  /// The rows that the drafter needs before the next round.
  int missing_rows() const { return cursor.position() - context; }
  bool over() const { return dropped || cursor.done(); }

  Capture capture;
  RoundCursor cursor;
  int reserved = cursor.longest_context();
  std::optional<Request> request;
  int context = 0;
  bool dropped = false;
  RoundTally rounds;
  RequestCost cost;
  Trace trace;
  Spool lines;
};

class ReplayLoop {
 public:
  ReplayLoop(Drafter& drafter, CaptureSet& captures, Workload& work, const Experiment& experiment, Journal& journal,
             Traces& traces)
      : drafter_(drafter),
        captures_(captures),
        work_(work),
        experiment_(experiment),
        journal_(journal),
        traces_(traces) {}

  void run() {
    for (admit(); !active_.empty(); admit()) {
      step();
      retire();
      journal_.refresh();
    }
    if (!waiting_.empty())
      fail("{}: the cache has no room for it, though it is empty", waiting_.front().capture.source);
  }

 private:
  /// In order, so that short requests cannot starve a long one. Each reserves its whole length, so none waits later.
  void admit() {
    while (std::ssize(active_) < experiment_.runtime.max_batch && open_next()) {
      ActiveRequest& active = waiting_.front();
      if (!drafter_.can_reserve(active.reserved)) return;
      active.request = drafter_.open({.temperature = experiment_.sampling.temperature,
                                      .seed = request_seed(experiment_.sampling.seed, active.capture.name),
                                      .reserve_tokens = active.reserved});
      active_.splice(active_.end(), waiting_);
    }
  }

  bool open_next() {
    for (; waiting_.empty() && next_ < captures_.size(); ++next_) {
      if (!work_.pending[next_]) continue;
      try {
        waiting_.emplace_back(captures_.open(next_), draft_tokens_, is_traced_);
      } catch (const InputError& error) {
        skip(captures_.name(next_), error.what());
      }
    }
    return !waiting_.empty();
  }

  /// The rows for this step. Requests that lack only what their last round kept get that; prompts share what is left of
  /// one chunk, oldest first, so that they delay the others by no more than it.
  std::vector<std::pair<Request*, TapRows>> read_rows() {
    const auto is_decoding = [&](const ActiveRequest& active) { return active.missing_rows() <= draft_tokens_ + 1; };
    int prompt_rows = experiment_.runtime.prefill_rows;
    for (const ActiveRequest& active : active_) prompt_rows -= is_decoding(active) ? active.missing_rows() : 0;
    prompt_rows = std::max(prompt_rows, 1);

    std::vector<std::pair<Request*, TapRows>> extensions;
    for (ActiveRequest& active : active_) {
      int rows = active.missing_rows();
      if (!is_decoding(active)) {
        rows = std::min(rows, prompt_rows);
        prompt_rows -= rows;
      }
      if (rows == 0) continue;
      try {
        extensions.emplace_back(&*active.request, active.capture.read({active.context, active.context + rows}));
        active.context += rows;
        progress_.advance(rows);
      } catch (const InputError& error) {
        drop(active, error.what());
      }
    }
    return extensions;
  }

  void step() {
    const std::vector<std::pair<Request*, TapRows>> extensions = read_rows();
    std::vector<ActiveRequest*> ready;
    std::vector<const Request*> requests;
    std::vector<int32_t> anchors;
    for (ActiveRequest& active : active_) {
      if (active.missing_rows() > 0) continue;
      ready.push_back(&active);
      requests.push_back(&*active.request);
      anchors.push_back(active.cursor.anchor());
    }

    const Stopwatch stopwatch;
    for (const auto& [request, rows] : extensions) request->extend(rows.taps);
    if (ready.empty()) return;
    std::vector<Draft> drafts;
    try {
      drafts = drafter_.propose(requests, anchors, {}, Probabilities::kSparse);
    } catch (const NonFiniteLogits& error) {
      // The others draft this round again in the next step.
      ActiveRequest& active = *ready[error.request()];
      drop(active, fmt::format("{}: at position {}, {}", active.capture.source, active.cursor.position(),
                               NonFiniteLogits::kCause));
      return;
    }
    const Seconds time = stopwatch.elapsed();

    for (size_t i = 0; i < ready.size(); ++i) {
      ActiveRequest& active = *ready[i];
      const int position = active.cursor.position();
      const bool is_round = active.cursor.is_at_round();
      const int accepted = active.cursor.advance(drafts[i].tokens);
      active.cost.draft_steps.add(time, static_cast<int>(ready.size()));
      if (is_traced_) add_round(active.trace, drafts[i].confidence, accepted, draft_tokens_);
      if (!is_round) continue;
      active.rounds.add_round(position, drafts[i].confidence, accepted);
      if (journal_.folder().empty()) continue;
      active.lines.add(round_line(active.capture.name, position, drafts[i], accepted, experiment_.replay),
                       journal_.folder());
    }
  }

  void skip(const std::string& name, const std::string& cause) {
    captures_.check_index();
    work_.bad.add(name, cause);
    ResultJson facts = work_.bad.summary();
    // Once the list is full, the journal need not repeat it.
    if (facts["skipped"] > facts["skipped_captures"].size()) facts.erase("skipped_captures");
    journal_.note(facts);
  }

  void drop(ActiveRequest& active, const std::string& cause) {
    skip(active.capture.name, cause);
    active.dropped = true;
  }

  void save(ActiveRequest& active) {
    FinishedRequest request = identify(active.capture);
    try {
      active.capture.check_unchanged();
    } catch (const InputError& error) {
      drop(active, error.what());
      return;
    }
    request.rounds = std::move(active.rounds);
    request.cost = std::move(active.cost);
    request.trace = std::move(active.trace);
    const Range scored = active.capture.scored.value().front();
    if (is_traced_) traces_[request.id] = {request.trace, scored.begin};
    if (!journal_.folder().empty()) {
      request.excerpt = tokenizer_.excerpt(std::span(active.capture.tokens).subspan(scored.begin, scored.size()));
    }
    RequestFiles files;
    files.lines[kRoundsFile] = std::move(active.lines);
    journal_.add({request}, files);
  }

  void retire() {
    for (ActiveRequest& active : active_) {
      if (active.cursor.done()) save(active);
      if (active.over()) progress_.advance(active.reserved - active.context);
    }
    active_.remove_if([](const ActiveRequest& active) { return active.over(); });
  }

  Drafter& drafter_;
  CaptureSet& captures_;
  Workload& work_;
  const Experiment& experiment_;
  Journal& journal_;
  Traces& traces_;
  bool is_traced_ = !experiment_.replay.costs.empty();
  int draft_tokens_ = experiment_.drafter.tokens.value();
  Tokenizer tokenizer_{experiment_.drafter.target, drafter_.info().vocabulary, experiment_.trust_remote_code};
  Progress progress_{"replaying", work_.context_rows};

  size_t next_ = 0;
  /// At most one. These are lists because a cursor points into its request.
  std::list<ActiveRequest> waiting_;
  std::list<ActiveRequest> active_;
};

}  // namespace

void replay_captures(Drafter& drafter, CaptureSet& captures, Workload& work, const Experiment& experiment,
                     Journal& journal, Traces& traces) {
  ReplayLoop(drafter, captures, work, experiment, journal, traces).run();
}

}  // namespace dspark
