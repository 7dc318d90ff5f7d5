#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/service/metrics.h"
#include "runtime/service/protocol.h"
#include "runtime/service/wait.h"

namespace dspark {

/// Runs the steps of all clients on one drafter, with their proposals in common rounds.
class BatchScheduler {
 public:
  class Client;

  static constexpr int kLeastSliceRows = 16;

  BatchScheduler(Drafter& drafter, ServiceMetrics& metrics) : drafter_(drafter), metrics_(metrics) {}

  /// On the drafter's thread, until `stop`. `between_rounds` runs there too, at least ten times a second.
  void run(const std::stop_token& stop, const std::function<void()>& between_rounds = [] {});
  /// From any thread: no request is opened from now on.
  void drain() { is_draining_ = true; }

  /// The steps that `run` has not looked at yet. Tests wait on it.
  int64_t waiting() {
    const std::scoped_lock lock(mutex_);
    return std::ssize(inbox_);
  }

 private:
  /// One client's step in flight, and its requests. The client's thread touches it only between steps.
  struct ClientState {
    std::string name;
    uint32_t number = 0;
    std::vector<Operation> operations;
    /// The results of those that have been applied.
    std::vector<Result> results;
    std::set<RequestId> refused;
    bool is_leaving = false;
    Clock::time_point asked_at;
    Doorbell answered;

    /// From the client's names to the drafter's.
    std::map<RequestId, RequestId> requests;
    Clock::time_point logged_at;
    int open_proposals = 0;
    Clock::time_point answered_at;
    /// Whether it came back within `patience_` of its last answer.
    bool is_quick = false;
  };

  struct Proposal {
    ClientState* client;
    size_t index;
    RequestId request;
  };

  void post(ClientState& client);
  void admit(ClientState& client);
  void take_in_prompt();
  int apply(ClientState& client, int most_rows);
  Result apply(Operation operation, ClientState& client);
  Result noted(Result refusal, ClientState& client);
  void queue_proposals(ClientState& client);
  Seconds gathering_time() const;
  void run_round();
  void settle(const Proposal& proposal, Result result);
  static void answer(ClientState& client);

  Drafter& drafter_;
  ServiceMetrics& metrics_;
  std::atomic<uint32_t> next_client_ = 0;
  std::atomic<bool> is_draining_ = false;
  std::mutex mutex_;
  std::vector<ClientState*> inbox_;
  Doorbell posted_;

  std::deque<Proposal> proposals_;
  /// Steps with a piece of a prompt. They take turns, with a slice between two rounds.
  std::deque<ClientState*> prompts_;
  /// The quick clients of the last round that have not come back yet, and how long the next round waits for them.
  std::set<const ClientState*> awaited_;
  Deadline patience_;
  /// The last round's time, and the rows of a prompt that take about as long.
  Seconds round_time_{};
  int slice_rows_ = kLeastSliceRows;
  /// When each client last had a round, for a while.
  std::map<const ClientState*, Clock::time_point> drafting_;
};

/// One client's place at a scheduler, for use on a thread of its own. No client can name another's requests.
class BatchScheduler::Client {
 public:
  /// `name` is for the log.
  Client(BatchScheduler& scheduler, std::string name)
      : scheduler_(scheduler), state_{std::move(name), scheduler.next_client_++} {}

  bool has_requests() const { return !state_.requests.empty(); }

  /// A result for each operation. Throws a RunError on `stop`; this object and the operations' arrays must then
  /// outlive BatchScheduler::run.
  std::vector<Result> ask(std::vector<Operation> operations, const std::stop_token& stop);
  /// Closes its requests.
  void leave(const std::stop_token& stop);

 private:
  bool is_answered(const std::stop_token& stop);

  BatchScheduler& scheduler_;
  ClientState state_;
};

}  // namespace dspark
