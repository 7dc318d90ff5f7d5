#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "runtime/service/protocol.h"
#include "runtime/service/wait.h"

namespace dspark {

/// Runs the steps of all clients on one drafter, with their proposals in common rounds.
class Scheduler {
 public:
  class Client;

  explicit Scheduler(Drafter& drafter) : drafter_(drafter) {}

  /// On the drafter's thread, until `stop`.
  void run(const std::stop_token& stop);

  /// The steps that `run` has not looked at yet.
  int64_t waiting() {
    const std::scoped_lock lock(mutex_);
    return std::ssize(inbox_);
  }

 private:
  /// One client's step in flight, and its requests. The client's thread touches it only between steps.
  struct Account {
    std::vector<Operation> operations;
    std::vector<Result> results;
    bool is_leaving = false;
    Clock::time_point asked_at;
    Doorbell answered;

    /// From the client's names to the drafter's.
    std::map<RequestId, RequestId> requests;
    std::map<uint64_t, uint64_t> tenants;
    int open_proposals = 0;
    Clock::time_point answered_at;
    /// Whether it came back within `patience_` of its last answer.
    bool is_quick = false;
  };

  struct Proposal {
    Account* account;
    size_t index;
    RequestId request;
  };

  void post(Account& account);
  void admit(Account& account);
  void apply(Account& account);
  Result apply(Operation operation, Account& account);
  void queue_proposals(Account& account);
  Seconds gathering_time() const;
  void run_round();
  void settle(const Proposal& proposal, Result result);
  static void answer(Account& account);

  Drafter& drafter_;
  uint64_t next_tenant_ = 0;
  std::mutex mutex_;
  std::vector<Account*> inbox_;
  Doorbell posted_;

  std::deque<Proposal> proposals_;
  /// Steps with a piece of a prompt. One is taken in between two rounds.
  std::deque<Account*> prompts_;
  /// The quick clients of the last round that have not come back yet, and how long the next round waits for them.
  std::set<const Account*> awaited_;
  Deadline patience_;
};

/// One client's place at a scheduler, for use on a thread of its own. No client can name another's requests.
class Scheduler::Client {
 public:
  explicit Client(Scheduler& scheduler) : scheduler_(scheduler) {}

  /// A result for each operation. Throws a RunError on `stop`; this object and the operations' arrays must then
  /// outlive Scheduler::run.
  std::vector<Result> ask(std::vector<Operation> operations, const std::stop_token& stop);
  /// Closes its requests.
  void leave(const std::stop_token& stop);

 private:
  bool is_answered(const std::stop_token& stop);

  Scheduler& scheduler_;
  Account account_;
};

}  // namespace dspark
