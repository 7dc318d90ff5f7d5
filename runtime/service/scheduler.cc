#include "runtime/service/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/drafter/call.h"
#include "runtime/drafter/request_checks.h"
#include "runtime/engine/errors.h"

namespace dspark {
namespace {

using Kind = Operation::Kind;

constexpr Seconds kLongestSleep{60};

/// Whether a request grows by more than a verified round could give it.
bool has_prompt(const std::vector<Operation>& operations, const DrafterInfo& info) {
  return std::ranges::any_of(operations, [&](const Operation& operation) {
    return operation.kind == Kind::kExtend && operation.array.rows > info.tokens + 1;
  });
}

RequestId find_request(const std::map<RequestId, RequestId>& requests, RequestId name) {
  const auto found = requests.find(name);
  if (found == requests.end()) refuse("request {} is not open", name);
  return found->second;
}

}  // namespace

std::vector<Result> Scheduler::Client::ask(std::vector<Operation> operations, const std::stop_token& stop) {
  account_.operations = std::move(operations);
  if (!is_answered(stop)) fail("the server is shutting down");
  return std::move(account_.results);
}

void Scheduler::Client::leave(const std::stop_token& stop) {
  if (stop.stop_requested()) return;
  account_.is_leaving = true;
  is_answered(stop);
}

bool Scheduler::Client::is_answered(const std::stop_token& stop) {
  scheduler_.post(account_);
  while (!account_.answered.wait({kLongestSleep, stop})) {
    if (stop.stop_requested()) return false;
  }
  return true;
}

void Scheduler::post(Account& account) {
  account.asked_at = Clock::now();
  const std::scoped_lock lock(mutex_);
  inbox_.push_back(&account);
  posted_.ring();
}

void Scheduler::run(const std::stop_token& stop) {
  for (std::vector<Account*> arrived; !stop.stop_requested(); arrived.clear()) {
    if (prompts_.empty()) posted_.wait({proposals_.empty() ? kLongestSleep : gathering_time(), stop});
    {
      const std::scoped_lock lock(mutex_);
      arrived.swap(inbox_);
    }
    for (Account* account : arrived) admit(*account);
    if (!proposals_.empty() && gathering_time() <= Seconds{}) run_round();
    if (!prompts_.empty()) {
      apply(*prompts_.front());
      prompts_.pop_front();
    }
  }
}

void Scheduler::admit(Account& account) {
  awaited_.erase(&account);
  account.is_quick = account.asked_at - account.answered_at < patience_.limit;
  if (account.is_leaving) {
    for (const auto& [name, request] : std::exchange(account.requests, {})) drafter_.close_request(request);
    answer(account);
  } else if (has_prompt(account.operations, drafter_.info())) {
    prompts_.push_back(&account);
  } else {
    apply(account);
  }
}

void Scheduler::apply(Account& account) {
  account.results.assign(account.operations.size(), {});
  std::set<RequestId> failed;
  for (size_t i = 0; i < account.operations.size(); ++i) {
    const Operation& operation = account.operations[i];
    try {
      if (failed.contains(operation.request) && operation.kind != Kind::kClose) {
        refuse("an earlier operation on request {} was refused", operation.request);
      }
      account.results[i] = apply(operation, account);
    } catch (const InputError& error) {
      account.results[i] = refusal(error);
      failed.insert(operation.request);
    }
  }
  queue_proposals(account);
  if (account.open_proposals == 0) answer(account);
}

Result Scheduler::apply(Operation operation, Account& account) {
  const RequestId name = operation.request;
  const bool opens = operation.kind == Kind::kOpen;
  if (operation.kind == Kind::kReload) refuse("only the server itself can reload its weights");
  if (opens && account.requests.contains(name)) refuse("request {} is open already", name);
  // No client shares another's pages, whatever tenants it has of its own.
  if (opens)
    operation.options.tenant = account.tenants.try_emplace(operation.options.tenant, next_tenant_++).first->second;
  RequestId request = opens || operation.kind == Kind::kCanReserve ? 0 : find_request(account.requests, name);
  Result result = dspark::apply(operation, request, drafter_);
  if (opens) account.requests.emplace(name, request);
  if (operation.kind == Kind::kClose) account.requests.erase(name);
  return result;
}

// Whatever could make the drafter refuse a whole round is refused here, for its request alone.
void Scheduler::queue_proposals(Account& account) {
  std::set<RequestId> proposed;
  for (size_t i = 0; i < account.operations.size(); ++i) {
    const Operation& operation = account.operations[i];
    if (operation.kind != Kind::kPropose || account.results[i].status != Result::Status::kDone) continue;
    try {
      const RequestId request = find_request(account.requests, operation.request);
      if (account.open_proposals == drafter_.info().max_batch) {
        refuse("a step has more proposals than runtime.max_batch, {}", account.open_proposals);
      }
      if (!proposed.insert(request).second) refuse("request {} is proposed twice", operation.request);
      proposals_.push_back({&account, i, request});
      ++account.open_proposals;
    } catch (const InputError& error) {
      account.results[i] = refusal(error);
    }
  }
}

// A larger round costs little more. Without this wait, clients that come straight back would settle into two groups
// that take turns. Those whose target is slower than half a round are never waited for.
Seconds Scheduler::gathering_time() const {
  return awaited_.empty() || std::ssize(proposals_) >= drafter_.info().max_batch ? Seconds{} : patience_.left();
}

void Scheduler::run_round() {
  const size_t count = std::min<size_t>(proposals_.size(), drafter_.info().max_batch);
  std::vector<RequestId> requests;
  std::vector<int32_t> anchors;
  std::vector<Embeddings> embeddings;
  for (size_t r = 0; r < count; ++r) {
    const Operation& operation = proposals_[r].account->operations[proposals_[r].index];
    requests.push_back(proposals_[r].request);
    anchors.push_back(operation.anchor);
    embeddings.push_back(operation.array);
  }
  if (std::ranges::max(embeddings, {}, &Embeddings::rows).rows == 0) embeddings.clear();

  awaited_.clear();
  try {
    const Stopwatch round;
    std::vector<Draft> drafts = drafter_.propose_for(requests, anchors, embeddings, Probabilities::kSparse);
    patience_ = {round.elapsed() / 2};
    for (Draft& draft : drafts) {
      settle(proposals_.front(), {.draft = std::move(draft)});
      proposals_.pop_front();
    }
  } catch (const NonFiniteLogits& error) {
    // The others stay at the front, and run again.
    settle(proposals_[error.request()], not_finite());
    proposals_.erase(proposals_.begin() + error.request());
  }
}

void Scheduler::settle(const Proposal& proposal, Result result) {
  Account& account = *proposal.account;
  account.results[proposal.index] = std::move(result);
  if (--account.open_proposals > 0) return;
  if (account.is_quick) awaited_.insert(&account);
  answer(account);
}

void Scheduler::answer(Account& account) {
  account.answered_at = Clock::now();
  account.answered.ring();
}

}  // namespace dspark
