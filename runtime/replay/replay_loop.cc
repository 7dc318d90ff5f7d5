#include "runtime/replay/replay_loop.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "runtime/non_finite_logits.h"
#include "runtime/replay/round_cursor.h"
#include "runtime/reports/round_line.h"
#include "runtime/request_seed.h"

namespace dspark {
namespace {

/// A capture that is being replayed, or is the next to be.
struct Flight {
  Flight(Capture opened, int draft_tokens) : capture(std::move(opened)), cursor(capture, draft_tokens) {}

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
  std::string lines;
};

class ReplayLoop {
 public:
  ReplayLoop(Drafter& drafter, CaptureSet& captures, const Workload& work, const Experiment& experiment,
             const ReplayListener& listener)
      : drafter_(drafter), captures_(captures), work_(work), experiment_(experiment), listener_(listener) {}

  void run() {
    for (admit(); !active_.empty(); admit()) {
      step();
      retire();
    }
    if (!waiting_.empty())
      fail("{}: the cache has no room for it, though it is empty", waiting_.front().capture.source);
  }

 private:
  /// In order, so that short requests cannot starve a long one. Each reserves its whole length, so none waits later.
  void admit() {
    while (std::ssize(active_) < experiment_.drafter.max_batch && open_next()) {
      Flight& flight = waiting_.front();
      if (!drafter_.can_reserve(flight.reserved)) return;
      flight.request = drafter_.open({.temperature = experiment_.sampling.temperature,
                                      .seed = request_seed(experiment_.sampling.seed, flight.capture.name),
                                      .reserve_tokens = flight.reserved});
      active_.splice(active_.end(), waiting_);
    }
  }

  bool open_next() {
    for (; waiting_.empty() && next_ < captures_.size(); ++next_) {
      if (!work_.pending[next_]) continue;
      try {
        waiting_.emplace_back(captures_.open(next_), draft_tokens_);
      } catch (const InputError& error) {
        listener_.on_bad(captures_.name(next_), error.what());
      }
    }
    return !waiting_.empty();
  }

  /// The rows for this step. Requests that lack only what their last round kept get that; prompts share what is left of
  /// one chunk, oldest first, so that they delay the others by no more than it.
  std::vector<std::pair<Request*, Taps>> read_rows() {
    const auto is_decoding = [&](const Flight& flight) { return flight.missing_rows() <= draft_tokens_ + 1; };
    int prompt_rows = experiment_.drafter.prefill_rows;
    for (const Flight& flight : active_) prompt_rows -= is_decoding(flight) ? flight.missing_rows() : 0;
    prompt_rows = std::max(prompt_rows, 1);

    std::vector<std::pair<Request*, Taps>> extensions;
    for (Flight& flight : active_) {
      int rows = flight.missing_rows();
      if (!is_decoding(flight)) {
        rows = std::min(rows, prompt_rows);
        prompt_rows -= rows;
      }
      if (rows == 0) continue;
      try {
        extensions.emplace_back(&*flight.request, flight.capture.read({flight.context, flight.context + rows}));
        flight.context += rows;
        progress_.advance(rows);
      } catch (const InputError& error) {
        drop(flight, error.what());
      }
    }
    return extensions;
  }

  void step() {
    const std::vector<std::pair<Request*, Taps>> extensions = read_rows();
    std::vector<Flight*> ready;
    std::vector<const Request*> requests;
    std::vector<int32_t> anchors;
    for (Flight& flight : active_) {
      if (flight.missing_rows() > 0) continue;
      ready.push_back(&flight);
      requests.push_back(&*flight.request);
      anchors.push_back(flight.cursor.anchor());
    }

    const Stopwatch stopwatch;
    for (const auto& [request, taps] : extensions) request->extend(taps);
    if (ready.empty()) return;
    std::vector<Draft> drafts;
    try {
      drafts = drafter_.propose(requests, anchors);
    } catch (const NonFiniteLogits& error) {
      // The others draft this round again in the next step.
      Flight& flight = *ready[error.request()];
      drop(flight, fmt::format("{}: at position {}, {}", flight.capture.source, flight.cursor.position(),
                               NonFiniteLogits::kCause));
      return;
    }
    listener_.on_step(stopwatch.elapsed(), static_cast<int>(ready.size()));

    for (size_t i = 0; i < ready.size(); ++i) {
      Flight& flight = *ready[i];
      const int position = flight.cursor.position();
      const int accepted = flight.cursor.advance(drafts[i].tokens);
      flight.rounds.add_round(position, drafts[i].confidence, accepted);
      flight.lines += round_line(flight.capture.name, position, drafts[i], accepted, experiment_.replay);
    }
  }

  void drop(Flight& flight, const std::string& cause) {
    listener_.on_bad(flight.capture.name, cause);
    flight.dropped = true;
  }

  void retire() {
    for (Flight& flight : active_) {
      if (flight.cursor.done()) listener_.on_finish(flight.capture, flight.rounds, std::move(flight.lines));
      if (flight.over()) progress_.advance(flight.reserved - flight.context);
    }
    active_.remove_if([](const Flight& flight) { return flight.over(); });
  }

  Drafter& drafter_;
  CaptureSet& captures_;
  const Workload& work_;
  const Experiment& experiment_;
  const ReplayListener& listener_;
  int draft_tokens_ = experiment_.drafter.tokens.value();
  Progress progress_{"replaying", work_.context_rows};

  size_t next_ = 0;
  /// At most one. These are lists because a cursor points into its flight.
  std::list<Flight> waiting_;
  std::list<Flight> active_;
};

}  // namespace

void replay_captures(Drafter& drafter, CaptureSet& captures, const Workload& work, const Experiment& experiment,
                     const ReplayListener& listener) {
  ReplayLoop(drafter, captures, work, experiment, listener).run();
}

}  // namespace dspark
