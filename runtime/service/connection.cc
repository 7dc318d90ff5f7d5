#include "runtime/service/connection.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/drafter/packed_taps.h"
#include "runtime/service/secret.h"

namespace dspark {
namespace {

Seconds checked_timeout(double seconds) {
  if (!(seconds > 0 && seconds <= 86400)) refuse("the timeout is {} s, but must be above 0 and at most 86400", seconds);
  return Seconds{seconds};
}

bool is_deferred(Operation::Kind kind) { return kind == Operation::Kind::kExtend || kind == Operation::Kind::kAddKeys; }

bool fits(const Draft& draft, const DrafterInfo& info) {
  const auto is_token = [&](int32_t id) { return id >= 0 && id < info.vocabulary; };
  const auto is_distribution = [&](const std::vector<TokenProbability>& entries) {
    return entries.size() <= kMaxDistributionSize && std::ranges::all_of(entries, is_token, &TokenProbability::token);
  };
  const auto is_whole = [&](const auto& list) { return std::ssize(list) == info.tokens; };
  return is_whole(draft.tokens) && std::ranges::all_of(draft.tokens, is_token) &&
         (draft.confidence.empty() || is_whole(draft.confidence)) &&
         (draft.distributions.empty() || is_whole(draft.distributions)) &&
         std::ranges::all_of(draft.distributions, is_distribution);
}

}  // namespace

Connection::Connection(const Address& server, const ConnectOptions& options)
    : name_("the drafter at " + server.text()),
      timeout_(checked_timeout(options.timeout_s)),
      network_(server),
      channel_(Worker(network_), server) {
  constexpr int64_t kMaxWelcomeBytes = 1 << 16;
  for (const char letter : read_secret(options.secret_file)) channel_.outgoing().push_back(std::byte(letter));
  try {
    const Deadline deadline{timeout_};
    channel_.send(Head::Kind::kHello, deadline);
    welcome_ = parse_welcome(channel_.receive(Head::Kind::kWelcome, kMaxWelcomeBytes, deadline));
  } catch (const InputError& refusal) {
    refuse("{}: {}", name_, refusal.what());
  } catch (const RunError& failure) {
    give_up(failure);
  }
}

int64_t Connection::room() const { return welcome_.max_message_bytes - channel_.body_bytes() - kMaxOperationBytes; }

void Connection::add(const Operation& operation) {
  if (!failure_.empty()) throw RunError(failure_);
  if (step_.size() == kMaxOperations ||
      packed_bytes(operation.array) + std::ssize(operation.options.page_keys) * int64_t{sizeof(PageKey)} > room())
    send_step();
  const size_t size = channel_.outgoing().size();
  try {
    encode(operation, channel_.outgoing());
  } catch (...) {
    channel_.outgoing().resize(size);
    throw;
  }
  step_.push_back(operation.kind);
}

std::vector<Result> Connection::finish() {
  if (!step_.empty()) send_step();
  return std::exchange(results_, {});
}

void Connection::send_step() {
  constexpr int64_t kMaxReasonBytes = 1024;
  const std::vector<Operation::Kind> step = std::exchange(step_, {});
  const int64_t draft_bytes = int64_t{sizeof(TokenProbability)} * welcome_.info.tokens * (kMaxDistributionSize + 2);
  const int64_t max_bytes =
      std::ssize(step) * kMaxReasonBytes + std::ranges::count(step, Operation::Kind::kPropose) * draft_bytes;
  try {
    const Deadline deadline{timeout_};
    channel_.send(Head::Kind::kStep, deadline);
    std::vector<Result> results =
        parse_results(channel_.receive(Head::Kind::kResults, max_bytes, deadline), kMaxOperations);
    if (results.size() != step.size()) fail("{} operations got {} results", step.size(), results.size());
    for (size_t i = 0; i < step.size(); ++i) {
      check_result(step[i], results[i]);
      if (!is_deferred(step[i])) results_.push_back(std::move(results[i]));
    }
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
}

// A target indexes with what it gets.
void Connection::check_result(Operation::Kind kind, const Result& result) const {
  const bool is_done = result.status == Result::Status::kDone;
  if (is_deferred(kind) && !is_done) fail("{}", result.reason);
  if (kind != Operation::Kind::kPropose || !is_done) return;

  if (!fits(result.draft, welcome_.info)) fail("a draft does not fit the welcome");
}

void Connection::give_up(const std::exception& cause) {
  channel_.close();
  failure_ = fmt::format("{}: {}", name_, cause.what());
  throw RunError(failure_);
}

}  // namespace dspark
