#include <cmath>
#include <sstream>

#include "dspark/connect.h"
#include "runtime/engine/errors.h"
#include "runtime/service/server.h"
#include "tests/support/process.h"
#include "tests/support/raw_client.h"
#include "tests/support/refusal.h"
#include "tests/support/script.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

using Kind = Operation::Kind;
using Status = Result::Status;
using testing::HasSubstr;

auto fails_with(const char* text) { return testing::ThrowsMessage<RunError>(HasSubstr(text)); }

/// A server on a thread of this process, and a local twin of its drafter.
class Service : public testing::Test {
 protected:
  static constexpr int kCacheTokens = 2048;

  static void adjust(DrafterSetup& setup) {
    setup.drafter.inspect = false;
    setup.runtime.batch_invariant = true;
    setup.runtime.cache_tokens = kCacheTokens;
  }

  void start() {
    server.emplace(options, timeout);
    thread = std::jthread([this](const std::stop_token& stop) { server->run(served.drafter, stop); });
  }

  std::unique_ptr<Drafter> client(const ConnectOptions& asked = {}) { return connect(server->address().text(), asked); }

  void expect_healthy(Drafter& remote) { EXPECT_TRUE(identical(draft_alone(remote, prompt), expected)); }
  static bool is_empty(const Drafter& remote) { return remote.can_reserve(kCacheTokens - 7); }

  TinyModel model;
  TestedDrafter served{model, DeviceKind::kCpu, adjust};
  TestedDrafter local{model, DeviceKind::kCpu, adjust};
  Prompt prompt{model, 150};
  Draft expected = draft_alone(local.drafter, prompt);
  ScratchFolder folder;
  ServeOptions options{.listen = "127.0.0.1:0"};
  Seconds timeout = kDeadline;
  std::optional<Server> server;
  std::jthread thread;
};

TEST_F(Service, DraftsAsTheLocalDrafterDoesWhateverTheMessageSize) {
  options.max_message_bytes = 3000;
  start();
  const auto remote = client();
  EXPECT_EQ(remote->info(), local.drafter.info());
  std::ostringstream here;
  std::ostringstream there;
  run_script(local.drafter, 1, 100, here);
  run_script(*remote, 1, 100, there);
  EXPECT_EQ(there.str(), here.str());

  const std::vector<float> values = noise("embeddings", 7 * 96, 1);
  const auto embedded = [&](Drafter& drafter) {
    const Embeddings block{.data = values.data(), .type = FloatType::kF32, .rows = 7, .taps = 1, .width = 96};
    const std::array requests{open_with(drafter, prompt), open_with(drafter, prompt), open_with(drafter, prompt)};
    return drafter.propose(std::array{requests.data(), &requests[1], &requests[2]}, std::array{1, prompt.anchor, 2},
                           std::array{block, Embeddings{}, block});
  };
  const std::vector<Draft> drafts = embedded(*remote);
  for (int r : {0, 1, 2}) EXPECT_TRUE(identical(drafts.at(r), embedded(local.drafter).at(r)));
  EXPECT_TRUE(identical(drafts[1], expected));
  EXPECT_TRUE(is_empty(*remote));
}

TEST_F(Service, RefusesWhatTheLocalDrafterDoesAndChangesNothing) {
  start();
  const auto remote = client();
  Request request = open_with(*remote, prompt);
  const Request hoarder = remote->open({.reserve_tokens = 1800});
  EXPECT_FALSE(remote->can_reserve(500));
  EXPECT_THAT([&] { request.extend(prompt.taps()); }, refuses_with("the cache is full"));
  EXPECT_THROW(remote->open({.reserve_tokens = 500}), CacheFull);
  EXPECT_THAT([&] { remote->can_reserve(5000); }, refuses_with("runtime.cache_tokens"));
  EXPECT_THAT([&] { remote->open({.temperature = -1}); }, refuses_with("temperature"));
  EXPECT_THAT([&] { propose_one(*remote, request, 211); }, refuses_with("vocabulary"));
  EXPECT_TRUE(identical(propose_one(*remote, request, prompt.anchor), expected));
}

TEST_F(Service, RefusesATargetThatDoesNotFit) {
  start();
  EXPECT_THAT([&] { client({.hidden = 64}); }, refuses_with("hidden size of 56", "64"));
  EXPECT_THAT([&] { client({.vocabulary = 200}); }, refuses_with("211", "200"));
  EXPECT_THAT([&] { client({.tap_layers = {{2, 4, 7}}}); }, refuses_with("[1, 3, 6]", "[2, 4, 7]"));
  EXPECT_THAT([&] { client({.tap_kind = TapKind::kAttnRes}); }, refuses_with("prefix", "attn_res"));
  expect_healthy(*client({.hidden = 56, .vocabulary = 211, .tap_layers = {{1, 3, 6}}, .tap_kind = TapKind::kPrefix}));
}

TEST_F(Service, GivesEachRequestOfAStepItsOwnStatus) {
  start();
  Prompt poisoned = prompt;
  poisoned.values[5] = to_bf16(NAN);
  Taps misshapen = prompt.taps(0, 1);
  misshapen.width = 3;
  std::vector<Operation> step;
  for (const Taps& taps : {poisoned.taps(), misshapen, prompt.taps()}) {
    const auto name = static_cast<RequestId>(step.size());
    step.push_back({.kind = Kind::kOpen, .request = name});
    step.push_back({.kind = Kind::kExtend, .request = name, .array = taps});
    step.push_back({.kind = Kind::kPropose, .request = name, .anchor = prompt.anchor});
  }
  step.push_back(step.back());
  RawClient raw(server->address());
  raw.greet();
  const std::vector<Result> results = raw.ask(step);
  EXPECT_EQ(results.at(2).status, Status::kNotFinite);
  EXPECT_THAT(results.at(4).reason, HasSubstr("[1, 3, 3]"));
  EXPECT_THAT(results.at(5).reason, HasSubstr("an earlier operation"));
  EXPECT_TRUE(identical(results.at(8).draft, expected));
  EXPECT_THAT(results.at(9).reason, HasSubstr("twice"));
  EXPECT_THROW(draft_alone(*client(), poisoned), NonFiniteLogits);
}

TEST_F(Service, KeepsAClientFromAnothersRequests) {
  start();
  const auto owner = client();
  const Request request = open_with(*owner, prompt);
  RawClient stranger(server->address());
  stranger.greet();
  for (const Kind kind : {Kind::kReserve, Kind::kExtend, Kind::kPropose, Kind::kClose}) {
    const Taps array = kind == Kind::kExtend ? prompt.taps() : Taps{};
    EXPECT_EQ(stranger.ask({{.kind = kind, .request = 0, .array = array}}).at(0).reason, "request 0 is not open");
  }
  EXPECT_TRUE(identical(propose_one(*owner, request, prompt.anchor), expected));
}

TEST_F(Service, EndsAConnectionThatBreaksTheProtocolAndSaysWhy) {
  timeout = Seconds{3};
  start();
  const auto answer_to = [&](const Head& head, size_t sent = 0, bool greets = true) {
    RawClient raw(server->address());
    if (greets) {
      raw.greet();
      raw.ask({{.kind = Kind::kOpen, .options = {.reserve_tokens = 1000}}});
    }
    raw.send(head, std::vector(sent, std::byte{99}));
    return raw.receive();
  };
  using enum Head::Kind;
  EXPECT_THAT(answer_to({.version = 2, .kind = kHello}, 0, false), HasSubstr("version 2"));
  EXPECT_THAT(answer_to({.kind = kHello, .body_bytes = 1025}, 0, false), HasSubstr("limit of 1024"));
  EXPECT_THAT(answer_to({.kind = kStep}, 0, false), HasSubstr("kind 3"));
  EXPECT_THAT(answer_to({.magic = {'H', 'T', 'T', 'P'}}), HasSubstr("not one of dspark's"));
  EXPECT_THAT(answer_to({.kind = kStep, .body_bytes = UINT64_MAX}), HasSubstr("limit of 16777216"));
  EXPECT_THAT(answer_to({.kind = kStep, .body_bytes = 9}, 9), HasSubstr("99 is not an operation"));
  EXPECT_THAT(answer_to({.kind = kStep, .body_bytes = 9}, 8), HasSubstr("within 3 s"));
  EXPECT_TRUE(is_empty(*client()));
}

TEST_F(Service, EndsAClientThatDoesNotWaitForItsAnswers) {
  start();
  RawClient raw(server->address());
  raw.greet();
  const Head empty_step{.kind = Head::Kind::kStep};
  raw.send(empty_step, std::as_bytes(std::span(&empty_step, 1)));
  EXPECT_THAT(raw.receive(), HasSubstr("before the answer"));
}

TEST_F(Service, TakesAHelloSentAtAnyStageOfConnecting) {
  start();
  const Network network(server->address());
  for (int polls = 0; polls < 8; ++polls) {
    Stream stream{Worker(network), server->address()};
    for (int i = 0; i < polls; ++i) {
      std::this_thread::sleep_for(Seconds{0.02});
      stream.catch_up();
    }
    const Head hello{.kind = Head::Kind::kHello};
    Head answer;
    ASSERT_TRUE(stream.send(std::as_bytes(std::span(&hello, 1)), {kDeadline})) << polls;
    stream.expect(std::as_writable_bytes(std::span(&answer, 1)));
    ASSERT_TRUE(stream.has_received({kDeadline}));
    EXPECT_EQ(answer.kind, Head::Kind::kWelcome);
  }
}

TEST_F(Service, NeedsItsSecretHoweverTheFileWasSaved) {
  options.secret_file = folder.write("server", "correct horse battery\n");
  start();
  EXPECT_THAT([&] { client(); }, refuses_with("secret"));
  for (const char* wrong : {"correct horse batter", "correct horse batterycorrect horse battery"}) {
    EXPECT_THAT([&] { client({.secret_file = folder.write("wrong", wrong)}); }, refuses_with("missing or wrong"));
  }
  EXPECT_THAT([&] { client({.secret_file = folder.write("short", "1234")}); }, refuses_with("16"));
  expect_healthy(*client({.secret_file = folder.write("windows", "\357\273\277correct horse battery\r\n")}));
}

TEST_F(Service, RefusesAnAddressThatIsOpenTakenOrMisspelt) {
  start();
  const auto listening = [](const std::string& address) { return [=] { Server({.listen = address}, kDeadline); }; };
  EXPECT_THAT(listening("0.0.0.0:0"), refuses_with("serve.secret_file"));
  EXPECT_THAT(listening(server->address().text()), refuses_with("another program"));
  for (const char* text : {"7700", "127.0.0.1", ":7700", "127.0.0.1:70000", "127.0.0.1:77x"}) {
    EXPECT_THAT(listening(text), refuses_with("HOST:PORT"));
  }
}

TEST_F(Service, TurnsAwayClientsPastItsLimitUntilOneLeaves) {
  options.max_clients = 1;
  start();
  auto first = client();
  EXPECT_THAT([&] { client(); }, fails_with("serve.max_clients"));
  first.reset();
  EXPECT_TRUE(eventually([&] { return !testing::Value([&] { client(); }, testing::Throws<RunError>()); }));
}

TEST_F(Service, FreesThePagesOfAnIdleClientAndTellsIt) {
  options.idle_timeout = Seconds{2};
  start();
  const auto idler = client();
  const Request request = open_with(*idler, prompt);
  const auto watcher = client();
  EXPECT_TRUE(eventually([&] { return is_empty(*watcher); }));
  EXPECT_THAT([&] { propose_one(*idler, request, 0); }, fails_with("serve.idle_timeout_s"));
}

TEST_F(Service, SaysGoodbyeAndGivesItsPortBack) {
  start();
  const auto remote = client();
  const Request request = open_with(*remote, prompt);
  options.listen = server->address().text();
  thread = {};
  server.reset();
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT([&] { propose_one(*remote, request, 0); }, fails_with("shutting down"));
  }
  EXPECT_THAT([&] { connect(options.listen); }, fails_with("nothing listens"));
  start();
  expect_healthy(*client());
}

}  // namespace
}  // namespace dspark::test
