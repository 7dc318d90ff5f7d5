#include <cmath>
#include <csignal>
#include <fstream>
#include <iterator>
#include <set>
#include <thread>

#include "dspark/connect.h"
#include "tests/launch/serve_fixture.h"
#include "tests/launch/two_hosts.h"
#include "tests/support/tolerances.h"

namespace dspark::test {
namespace {

using testing::HasSubstr;

class Serve : public ServeFixture {
 protected:
  Prompt prompt{model, 30};
};

/// The IPv4 and IPv6 addresses on which a process listens, as /proc writes them.
std::set<std::string> listening_addresses(pid_t pid) {
  const std::filesystem::path proc = fmt::format("/proc/{}", pid);
  std::set<std::string> held;
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator(proc / "fd")) held.insert(read_symlink(entry, gone));
  std::set<std::string> addresses;
  for (const char* name : {"net/tcp", "net/tcp6"}) {
    std::ifstream table(proc / name);
    for (std::string line; std::getline(table, line);) {
      std::istringstream stream(line);
      const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
      const bool listens = words.at(3) == "0A" && held.contains(fmt::format("socket:[{}]", words.at(9)));
      if (listens) addresses.insert(words[1].substr(0, words[1].find(':')));
    }
  }
  return addresses;
}

bool is_rank_one(pid_t pid) {
  std::ifstream environment(fmt::format("/proc/{}/environ", pid));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry == "OMPI_COMM_WORLD_RANK=1") return true;
  }
  return false;
}

TEST_F(Serve, ClosesItsClientsOnASignalAndExitsWithZero) {
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) {
    ServerProcess server(serve());
    Process busy(client(server.address, 1, 1'000'000));
    ASSERT_TRUE(eventually([&] { return !busy.out().empty(); }));
    server.process.signal(signal);
    EXPECT_THAT(busy.wait().err, HasSubstr("the server is shutting down"));
    const Outcome outcome = server.process.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.out, "");
  }
}

TEST_F(Serve, DraftsWithAWindowedGqaDrafterFarBeyondItsCache) {
  const TinyModel gqa(Trainer::kSpeculators, sliding_layers("sf", 20) + R"(, "draft_vocab_size": 77)");
  TestedDrafter expected(gqa, DeviceKind::kCpu, [](DrafterSetup& setup) {
    setup.drafter.window = 50;
    setup.runtime.batch_invariant = true;
  });
  const ServerProcess server(serve({"--set=drafter.path=" + expected.saved.drafter().string(),
                                    "--set=target.path=" + expected.saved.target().string(), "--set=drafter.window=50",
                                    "--set=runtime.cache_tokens=256"}));
  const std::unique_ptr<Drafter> remote = connect(server.address);
  const RequestOptions sampled{.temperature = 1, .seed = 4};
  Request request = remote->open(sampled);
  int length = 0;
  for (const int added : {10, 700, 3, 8, 64, 1, 300, 5}) {
    const Prompt whole(gqa, length + added);
    request.extend(whole.taps(length, added));
    length += added;
    const Draft draft = propose_one(*remote, request, whole.anchor);
    const Draft local_draft = draft_alone(expected.drafter, whole, sampled);
    EXPECT_TRUE(expected.judge.accepts_logits(local_draft, whole));
    EXPECT_EQ(draft.tokens, local_draft.tokens) << length;
    EXPECT_EQ(draft.probabilities, local_draft.probabilities) << length;
  }
}

TEST_F(Serve, RefusesATakenPortAndKeepsUcxOffStandardOutput) {
  const ServerProcess first(serve());
  const Outcome outcome = run(serve({"--set=serve.listen=" + first.address}));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("UCX: "), HasSubstr("another program")));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Serve, ReachesAClientOfItsOwnHostThroughSharedMemory) {
  const ServerProcess server(serve());
  const Outcome outcome = run(client(server.address, 1, 1), {{"UCX_LOG_LEVEL", "info"}});
  EXPECT_THAT(outcome.out, testing::ContainsRegex("(sysv|posix)/memory"));
}

TEST_F(Serve, DraftsOnTwoRanksAfterIdlingPastTheirTimeout) {
  ServerProcess server(mpirun(2, serve({"--set=runtime.timeout_s=2"})));
  const auto remote = connect(server.address);
  std::this_thread::sleep_for(Seconds{3});
  const Draft draft = draft_alone(*remote, prompt, {.temperature = 1});
  const reference::Draft expected = local.judge.reference().draft(prompt.matrix(), prompt.anchor, 7, draft.tokens);
  for (int k = 0; k < 7; ++k) {
    const TokenProbability first = draft.distributions.at(k).front();
    const TokenProbability last = draft.distributions.at(k).back();
    ASSERT_NE(first.token, last.token);
    EXPECT_NEAR(std::log(first.probability / last.probability),
                expected.logits[k][first.token] - expected.logits[k][last.token], 2 * kLogitTolerance);
  }
  server.process.signal(SIGUSR1);
  EXPECT_EQ(server.process.wait().status, 0) << server.process.err();
  EXPECT_THAT([&] { remote->open(); }, testing::ThrowsMessage<RunError>(HasSubstr("shutting down")));
}

TEST_F(Serve, TellsItsClientsWhenMpirunIsEndedOrARankIsLost) {
  for (const bool loses_rank : {false, true}) {
    ServerProcess server(mpirun(2, serve({"--set=runtime.timeout_s=5"})));
    Process busy(client(server.address, 1, 1'000'000));
    ASSERT_TRUE(eventually([&] { return !busy.out().empty(); }));
    if (loses_rank) {
      const std::vector<pid_t> family = server.process.family();
      const auto follower = std::ranges::find_if(family, is_rank_one);
      ASSERT_NE(follower, family.end());
      kill(*follower, SIGSTOP);
    } else {
      server.process.signal(SIGTERM);
    }
    EXPECT_THAT(busy.wait().err, HasSubstr("the server is shutting down")) << server.process.err();
    server.process.wait();
  }
}

TEST_F(Serve, ThatIsKilledOrStoppedGivesItsClientAnError) {
  for (const auto& [signal, reason] : {std::pair{SIGKILL, "closed"}, {SIGSTOP, "within 3 s"}}) {
    const ServerProcess server(serve());
    const auto remote = connect(server.address, {.timeout_s = 3});
    const Request request = open_with(*remote, prompt);
    server.process.signal(signal);
    const auto drafting = [&] { eventually([&] { return propose_one(*remote, request, 0).tokens.empty(); }); };
    EXPECT_THAT(drafting, testing::ThrowsMessage<RunError>(HasSubstr(reason)));
  }
}

class ServeOnTwoHosts : public ServeFixture {
 protected:
  void SetUp() override { need_namespaces(); }
};

TEST_F(ServeOnTwoHosts, OpensNoPortBeyondLoopbackUnlessTold) {
  const TwoHosts hosts;
  const ServerProcess server(hosts.on(0, serve()));
  const Process busy(hosts.on(0, client(server.address, 1, 1'000'000)));
  ASSERT_TRUE(eventually([&] { return !busy.out().empty(); }));
  for (const pid_t pid : {server.process.pid(), busy.pid()}) {
    EXPECT_THAT(listening_addresses(pid), testing::ElementsAre("0100007F"));
  }
}

TEST_F(ServeOnTwoHosts, DraftsAsALocalDrafterAndFreesAClientThatIsCutOff) {
  const TwoHosts hosts;
  const std::string secret = folder.write("secret", "0123456789abcdef0123\n");
  const ServerProcess server(hosts.on(
      0, serve({fmt::format("--set=serve.listen={}:7700", TwoHosts::kAddresses[0]), "--set=serve.secret_file=" + secret,
                "--set=serve.idle_timeout_s=3", "--set=runtime.timeout_s=3"})));
  EXPECT_THAT(run(hosts.on(1, client(server.address, 5, 1))).err, HasSubstr("secret"));
  const Outcome outcome = run(hosts.on(1, client(server.address, 5, 200) + Argv{secret}));
  EXPECT_EQ(outcome.out, local_drafts(5, 200)) << outcome.err;

  const Process busy(hosts.on(1, client(server.address, 1, 1'000'000) + Argv{secret}));
  ASSERT_TRUE(eventually([&] { return !busy.out().empty(); }));
  hosts.cut_link();
  EXPECT_TRUE(eventually([&] { return server.process.err().find(" 3 s") != std::string::npos; }));
  EXPECT_THAT(server.process.err(), testing::Not(HasSubstr("0123456789abcdef")));
}

}  // namespace
}  // namespace dspark::test
