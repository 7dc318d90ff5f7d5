#include "runtime/service/batch_scheduler.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "runtime/drafter/call.h"
#include "runtime/drafter/packed_taps.h"
#include "runtime/drafter/request_checks.h"
#include "runtime/engine/errors.h"
#include "runtime/engine/page_pool.h"

namespace dspark {
namespace {

using Kind = Operation::Kind;

constexpr Seconds kLongestSleep{60};
/// Between two rounds of a client that counts as drafting.
constexpr Seconds kLongestPause{2};

constexpr int kAllRows = std::numeric_limits<int>::max();

/// Whether a request grows by more than a verified round could give it, or all of them by more than a batch could.
bool has_prompt(const std::vector<Operation>& operations, const DrafterInfo& info) {
  int64_t rows = 0;
  return std::ranges::any_of(operations, [&](const Operation& operation) {
    if (operation.kind != Kind::kExtend) return false;
    rows += operation.array.rows;
    return operation.array.rows > info.tokens + 1 || rows > int64_t{info.max_batch} * (info.tokens + 1);
  });
}

RequestId find_request(const std::map<RequestId, RequestId>& requests, RequestId name) {
  const auto found = requests.find(name);
  if (found == requests.end()) refuse("request {} is not open", name);
  return found->second;
}

}  // namespace

std::vector<Result> BatchScheduler::Client::ask(std::vector<Operation> operations, const std::stop_token& stop) {
  state_.operations = std::move(operations);
  if (!is_answered(stop)) fail("the server is shutting down");
  return std::move(state_.results);
}

void BatchScheduler::Client::leave(const std::stop_token& stop) {
  if (stop.stop_requested()) return;
  state_.is_leaving = true;
  is_answered(stop);
}

bool BatchScheduler::Client::is_answered(const std::stop_token& stop) {
  scheduler_.post(state_);
  while (!state_.answered.wait({kLongestSleep, stop})) {
    if (stop.stop_requested()) return false;
  }
  return true;
}

void BatchScheduler::post(ClientState& client) {
  client.asked_at = Clock::now();
  const std::scoped_lock lock(mutex_);
  inbox_.push_back(&client);
  posted_.ring();
}

void BatchScheduler::run(const std::stop_token& stop, const std::function<void()>& between_rounds) {
  constexpr Seconds kIdleTurn{0.1};
  for (std::vector<ClientState*> arrived; !stop.stop_requested(); arrived.clear()) {
    between_rounds();
    if (prompts_.empty())
      posted_.wait({proposals_.empty() ? kIdleTurn : gathering_time(), stop}, /*polls=*/!drafting_.empty());
    {
      const std::scoped_lock lock(mutex_);
      arrived.swap(inbox_);
    }
    std::erase_if(drafting_, [](const auto& entry) { return Clock::now() - entry.second > kLongestPause; });
    for (ClientState* client : arrived) admit(*client);
    if (!proposals_.empty() && gathering_time() <= Seconds{}) run_round();
    if (!prompts_.empty()) take_in_prompt();
  }
}

void BatchScheduler::admit(ClientState& client) {
  awaited_.erase(&client);
  client.is_quick = client.asked_at - client.answered_at < patience_.limit;
  client.results.clear();
  client.refused.clear();
  if (client.is_leaving) {
    metrics_.requests.Decrement(static_cast<double>(client.requests.size()));
    for (const auto& [name, request] : std::exchange(client.requests, {})) drafter_.close_request(request);
    drafting_.erase(&client);
    answer(client);
  } else if (has_prompt(client.operations, drafter_.info())) {
    prompts_.push_back(&client);
  } else {
    apply(client, kAllRows);
    queue_proposals(client);
  }
}

// While other clients are drafting, a slice takes about as long as a round. It is stored at once, so that its time is
// known, and does not land on the next round.
void BatchScheduler::take_in_prompt() {
  ClientState& client = *prompts_.front();
  prompts_.pop_front();
  const bool is_sliced = drafting_.size() > drafting_.count(&client);
  const Stopwatch slice;
  const int rows = apply(client, is_sliced ? slice_rows_ : kAllRows);
  if (is_sliced && rows > 0) {
    drafter_.propose_for({}, {});
    slice_rows_ = static_cast<int>(std::clamp<double>(rows * round_time_ / slice.elapsed(), kLeastSliceRows, kAllRows));
  }
  client.results.size() < client.operations.size() ? prompts_.push_back(&client) : queue_proposals(client);
}

/// Goes on with the step until it has taken in so many rows, and returns how many it has.
int BatchScheduler::apply(ClientState& client, int most_rows) {
  int rows = 0;
  while (client.results.size() < client.operations.size() && rows < most_rows) {
    Operation& operation = client.operations[client.results.size()];
    try {
      if (client.refused.contains(operation.request) && operation.kind != Kind::kClose) {
        refuse("an earlier operation on request {} was refused", operation.request);
      }
      if (operation.kind == Kind::kExtend && operation.array.rows > most_rows - rows) {
        // The whole is checked first: a refusal must change nothing.
        const RequestId request = find_request(client.requests, operation.request);
        check_taps(operation.array, drafter_.request_length(request), drafter_.info());
        drafter_.reserve_request(request, drafter_.request_length(request) + operation.array.rows);
        apply({.kind = Kind::kExtend,
               .request = operation.request,
               .array = row_range(operation.array, {0, most_rows - rows})},
              client);
        operation.array = row_range(operation.array, {most_rows - rows, operation.array.rows});
        return most_rows;
      }
      client.results.push_back(apply(operation, client));
      rows += operation.kind == Kind::kExtend ? operation.array.rows : 0;
    } catch (const InputError& error) {
      client.results.push_back(noted(refusal(error), client));
      client.refused.insert(operation.request);
    }
  }
  return rows;
}

Result BatchScheduler::apply(Operation operation, ClientState& client) {
  const RequestId name = operation.request;
  const bool opens = operation.kind == Kind::kOpen;
  if (operation.kind > Kind::kAddKeys)
    refuse("operation {} is not a client's to ask for", static_cast<int>(operation.kind));
  if (opens && is_draining_) throw CacheFull("the server is shutting down, and opens no more requests");
  if (opens && client.requests.contains(name)) refuse("request {} is open already", name);
  uint64_t& tenant = operation.options.tenant;
  if (client_of(tenant) != 0) refuse("the tenant is {}, but a server takes only 32 bits", tenant);
  tenant = tenant_of(client.number, tenant);

  RequestId request = opens || operation.kind == Kind::kCanReserve ? 0 : find_request(client.requests, name);
  Result result = dspark::apply(operation, request, drafter_);
  if (opens) {
    client.requests.emplace(name, request);
    metrics_.requests.Increment();
  } else if (operation.kind == Kind::kClose) {
    client.requests.erase(name);
    metrics_.requests.Decrement();
  } else if (operation.kind == Kind::kExtend) {
    metrics_.context_tokens.Increment(operation.array.rows);
  }
  return result;
}

/// Counts every refusal, and logs one a second for each client.
Result BatchScheduler::noted(Result refusal, ClientState& client) {
  using enum Result::Status;
  metrics_.count_refusal(refusal.status == kCacheFull   ? "cache_full"
                         : refusal.status == kNotFinite ? "not_finite"
                                                        : "bad_request");
  if (Clock::now() - client.logged_at > Seconds{1}) {
    client.logged_at = Clock::now();
    logger()->warn("client {} is refused: {}", client.name, refusal.reason);
  }
  return refusal;
}

// Whatever could make the drafter refuse a whole round is refused here, for its request alone.
void BatchScheduler::queue_proposals(ClientState& client) {
  std::set<RequestId> proposed;
  for (size_t i = 0; i < client.operations.size(); ++i) {
    const Operation& operation = client.operations[i];
    if (operation.kind != Kind::kPropose || client.results[i].status != Result::Status::kDone) continue;
    try {
      const RequestId request = find_request(client.requests, operation.request);
      if (client.open_proposals == drafter_.info().max_batch) {
        refuse("a step has more proposals than runtime.max_batch, {}", client.open_proposals);
      }
      if (!proposed.insert(request).second) refuse("request {} is proposed twice", operation.request);
      proposals_.push_back({&client, i, request});
      ++client.open_proposals;
    } catch (const InputError& error) {
      client.results[i] = noted(refusal(error), client);
    }
  }
  if (client.open_proposals == 0) answer(client);
}

// A larger round costs little more. Without this wait, clients that come straight back would settle into two groups
// that take turns. Those whose target is slower than half a round are never waited for.
Seconds BatchScheduler::gathering_time() const {
  return awaited_.empty() || std::ssize(proposals_) >= drafter_.info().max_batch ? Seconds{} : patience_.left();
}

void BatchScheduler::run_round() {
  const size_t count = std::min<size_t>(proposals_.size(), drafter_.info().max_batch);
  ProposalBatch batch;
  for (const Proposal& proposal : proposals_ | std::views::take(count)) {
    batch.add(proposal.request, proposal.client->operations[proposal.index]);
  }

  awaited_.clear();
  try {
    const Stopwatch round;
    std::vector<Draft> drafts = batch.run(drafter_);
    round_time_ = round.elapsed();
    patience_ = {round_time_ / 2};
    metrics_.round_seconds.Observe(round_time_.count());
    metrics_.proposals.Increment(static_cast<double>(count));
    for (Draft& draft : drafts) {
      settle(proposals_.front(), {.draft = std::move(draft)});
      proposals_.pop_front();
    }
  } catch (const NonFiniteLogits& error) {
    // The others stay at the front, and run again.
    settle(proposals_[error.request()], noted(not_finite(), *proposals_[error.request()].client));
    proposals_.erase(proposals_.begin() + error.request());
  }
}

void BatchScheduler::settle(const Proposal& proposal, Result result) {
  ClientState& client = *proposal.client;
  client.results[proposal.index] = std::move(result);
  if (--client.open_proposals > 0) return;
  drafting_[&client] = Clock::now();
  if (client.is_quick) awaited_.insert(&client);
  answer(client);
}

void BatchScheduler::answer(ClientState& client) {
  client.answered_at = Clock::now();
  client.answered.ring();
}

}  // namespace dspark
