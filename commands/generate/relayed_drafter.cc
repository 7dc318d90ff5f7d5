#include "commands/generate/relayed_drafter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "collectives/sharing.h"
#include "commands/generate/speculation.h"
#include "runtime/drafter/call.h"
#include "runtime/engine/errors.h"

namespace dspark {

RelayedDrafter::RelayedDrafter(const Experiment& experiment, Communicator& world) : world_(world) {
  const std::string& address = experiment.generate.remote_drafter;
  std::vector<std::byte> welcome;
  world.agree([&] {
    if (world.rank() != 0) return;
    server_ = connect(address, {.secret_file = experiment.serve.secret_file,
                                .timeout_s = experiment.runtime.timeout.count(),
                                .tap_kind = experiment.drafter.taps});
    encode(Welcome{server_->info()}, welcome);
  });
  share(welcome, world);
  info_ = parse_welcome(welcome).info;
  if (experiment.drafter.tokens.value_or(info_.tokens) != info_.tokens) {
    throw AgreedInputError(fmt::format("drafter.tokens is {}, but the drafter at {} drafts {}; set it on the server",
                                       *experiment.drafter.tokens, address, info_.tokens));
  }
}

void RelayedDrafter::check_serves(const RequestOptions& longest) {
  try {
    can_reserve(longest.reserve_tokens);
    const Request trial = open({.temperature = longest.temperature});
    propose(std::array{&trial}, std::array{0}, {}, Probabilities::kSparse);
  } catch (const CacheFull&) {  // NOLINT(bugprone-empty-catch): other clients hold it for now
  } catch (const InputError& error) {
    throw AgreedInputError(error.what());
  }
}

bool RelayedDrafter::can_reserve(int tokens) const {
  return relay_value([&](Drafter& server) { return server.can_reserve(tokens); }) != 0;
}

RequestId RelayedDrafter::open_request(const RequestOptions& options) {
  return relay_value([&](Drafter& server) { return server.open_request(options); });
}

int RelayedDrafter::reserve_request(RequestId request, int tokens) {
  return relay_value([&](Drafter& server) { return server.reserve_request(request, tokens); });
}

void RelayedDrafter::extend_request(RequestId request, const Taps& taps) {
  relay([&](Drafter& server) {
    server.extend_request(request, taps);
    return std::vector<Result>{};
  });
}

void RelayedDrafter::close_request(RequestId request) noexcept {
  if (server_) closed_.push_back(request);
}

std::vector<Draft> RelayedDrafter::run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                             std::span<const Embeddings> embeddings) {
  std::vector<Result> shared = relay([&](Drafter& server) {
    std::vector<Result> results;
    for (Draft& draft : server.propose_for(requests, anchors, embeddings, Probabilities::kSparse)) {
      results.push_back({.draft = std::move(draft)});
    }
    return results;
  });
  std::vector<Draft> drafts(shared.size());
  std::ranges::transform(shared, drafts.begin(), [](Result& result) { return std::move(result.draft); });
  return drafts;
}

std::vector<Result> RelayedDrafter::relay(const Call& call) const {
  std::string failure;
  std::vector<std::byte> answer;
  if (world_.rank() == 0) {
    try {
      for (const Result& result : ask_server(call)) encode(result, answer);
    } catch (const RunError& error) {
      failure = error.what();
    }
  }
  share(failure, world_, Patience::kWhileAlive);
  if (!failure.empty()) throw DrafterLost(failure);
  share(answer, world_);
  std::vector<Result> results = parse_results(answer, kMaxOperations);
  throw_first_refusal(results);
  return results;
}

int32_t RelayedDrafter::relay_value(const std::function<int64_t(Drafter&)>& call) const {
  const auto as_result = [&](Drafter& server) {
    return std::vector<Result>{{.value = static_cast<int32_t>(call(server))}};
  };
  return relay(as_result).front().value;
}

std::vector<Result> RelayedDrafter::ask_server(const Call& call) const {
  try {
    for (const RequestId request : std::exchange(closed_, {})) server_->close_request(request);
    return call(*server_);
  } catch (const NonFiniteLogits& error) {
    std::vector<Result> results(error.request());
    results.push_back(not_finite());
    return results;
  } catch (const InputError& error) {
    Result result = refusal(error);
    result.reason = "generate.remote_drafter: " + result.reason;
    return {result};
  }
}

}  // namespace dspark
