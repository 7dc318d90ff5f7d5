#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iterator>
#include <set>
#include <thread>

#include "base/mapped_file.h"
#include "dspark/connect.h"
#include "launch/watchdog/socket.h"
#include "runtime/drafter/packed_taps.h"
#include "runtime/service/secret.h"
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

/// The whole response of the server's monitor.
std::string http_get(const ServerProcess& server, const char* path) {
  const std::string log = server.process.err();
  const auto port =
      static_cast<uint16_t>(std::stoi(log.substr(log.find("are on port ") + std::strlen("are on port "))));
  const Socket socket = Socket::connect("127.0.0.1", port, kDeadline).value();
  socket.send(fmt::format("GET {} HTTP/1.0\r\n\r\n", path));
  std::string response;
  while (socket.receive(response, kDeadline)) {
  }
  return response;
}

bool logs(const ServerProcess& server, const char* text) {
  return eventually([&] { return server.process.err().find(text) != std::string::npos; });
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

TEST_F(Serve, CountsAndLogsWhatItDoesAndRefuses) {
  const ServerProcess server(serve({"--set=serve.metrics=127.0.0.1:0"}));
  EXPECT_TRUE(eventually([&] { return http_get(server, "/health").find(" 200 ") != std::string::npos; }));
  EXPECT_THAT(http_get(server, "/"), HasSubstr(" 404 "));
  const auto remote = connect(server.address);
  const Request request = open_with(*remote, prompt, {.reserve_tokens = 8000});
  propose_one(*remote, request, 0);
  EXPECT_THROW(remote->open({.reserve_tokens = 8000}), CacheFull);
  EXPECT_THROW(connect(server.address, {.secret_file = folder.write("key", "0123456789abcdef")}), InputError);

  ASSERT_TRUE(logs(server, "different keys"));
  EXPECT_THAT(
      server.process.err(),
      testing::ContainsRegex("\n20[-0-9]+T[:.0-9]+Z dspark: warning: client [:.0-9]+ is refused: the cache is full"));
  const std::string metrics = http_get(server, "/metrics");
  for (const char* line :
       {"dspark_clients 1", "dspark_requests 1", "dspark_cache_tokens 16384", "dspark_cache_free_tokens 8320",
        "dspark_context_tokens_total 30", "dspark_proposals_total 1", "dspark_round_seconds_count 1",
        R"(dspark_refusals_total{cause="cache_full"} 1)", R"(dspark_refusals_total{cause="wrong_key"} 1)"}) {
    EXPECT_THAT(metrics, HasSubstr(fmt::format("\n{}\n", line)));
  }
}

TEST_F(Serve, DrainsItsOpenRequestsAndThenTakesItsAddressBack) {
  const std::filesystem::path address_file = folder / "address";
  ServerProcess server(serve({"--set=serve.metrics=127.0.0.1:0", "--set=serve.address_file=" + address_file.string()}));
  EXPECT_EQ(MappedFile(address_file).text(), server.address + '\n');
  const auto remote = connect(server.address);
  Request request = open_with(*remote, prompt);
  server.process.signal(SIGTERM);
  EXPECT_TRUE(eventually([&] { return http_get(server, "/health").ends_with("draining\n"); }));
  EXPECT_THROW(connect(server.address), RunError);
  EXPECT_THROW(remote->open(), CacheFull);
  // Longer than any other command is given to return.
  std::this_thread::sleep_for(Seconds{5});
  EXPECT_TRUE(identical(propose_one(*remote, request, prompt.anchor), draft_alone(local.drafter, prompt)));
  request.close();
  EXPECT_EQ(server.process.wait().status, 0);
  EXPECT_FALSE(exists(address_file));

  const Outcome outcome = run(serve({"--set=serve.address_file=" + (folder / "serve.yaml").string()}));
  EXPECT_THAT(outcome.err, HasSubstr("holds something else"));
}

TEST_F(Serve, ReloadsOnASignalAndSaysWhenThatLeftItDamaged) {
  TinyModel changed = model;
  for (auto& [name, weight] : changed.drafter) std::ranges::reverse(weight.values);
  TestedDrafter expected(changed, DeviceKind::kCpu, [](DrafterSetup& setup) { setup.runtime.batch_invariant = true; });
  changed.drafter.begin()->second.values[0] = NAN;
  const SavedModel damaged(changed);
  const auto point_at = [&](const SavedModel& saved) {
    std::filesystem::remove(folder / "current");
    create_directory_symlink(saved.drafter(), folder / "current");
  };
  for (const int ranks : {1, 2}) {
    point_at(local.saved);
    const Argv command =
        serve({"--set=serve.metrics=127.0.0.1:0", "--set=drafter.path=" + (folder / "current").string()});
    const ServerProcess server(ranks == 1 ? command : mpirun(2, command));
    const auto remote = connect(server.address);
    point_at(damaged);
    server.process.signal(ranks == 1 ? SIGHUP : SIGUSR2);
    ASSERT_TRUE(logs(server, "the reload is refused")) << server.process.err();
    EXPECT_TRUE(eventually([&] { return http_get(server, "/health").find("damaged") != std::string::npos; }));
    point_at(expected.saved);
    server.process.signal(ranks == 1 ? SIGHUP : SIGUSR2);
    ASSERT_TRUE(logs(server, "reloaded"));
    EXPECT_THAT(draft_alone(*remote, prompt).confidence,
                testing::Pointwise(testing::FloatNear(ranks == 1 ? 0 : kConfidenceTolerance),
                                   draft_alone(expected.drafter, prompt).confidence));
    EXPECT_THAT(http_get(server, "/health"), HasSubstr(" 200 "));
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
                                    "--set=runtime.cache_tokens=256", "--set=serve.client_cache_share=1"}));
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
  EXPECT_THAT([&] { remote->open(); }, testing::ThrowsMessage<RunError>(HasSubstr("nothing listens")));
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
    // A drain can find the client between two requests. It then connects again, and is turned away.
    const char* reason = loses_rank ? "the server is shutting down" : "the server is (full or is )?shutting down";
    EXPECT_THAT(busy.wait().err, testing::ContainsRegex(reason)) << server.process.err();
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

/// Keeps the bytes of the taps that it is given.
class TapRecorder final : public Drafter {
 public:
  explicit TapRecorder(DrafterInfo info) : info_(std::move(info)) {}
  const DrafterInfo& info() const override { return info_; }
  bool can_reserve(int /*tokens*/) const override { return true; }
  RequestId open_request(const RequestOptions& /*options*/) override { return 0; }
  int reserve_request(RequestId /*request*/, int tokens) override { return tokens; }
  void extend_request(RequestId /*request*/, const Taps& taps) override {
    bytes.append(static_cast<const char*>(taps.data), packed_bytes(taps));
  }
  void close_request(RequestId /*request*/) noexcept override {}

  std::string bytes;

 private:
  std::vector<Draft> run_round(std::span<const RequestId> /*requests*/, std::span<const int32_t> /*anchors*/,
                               std::span<const Embeddings> /*embeddings*/) override {
    return std::vector<Draft>(1);
  }

  DrafterInfo info_;
};

TEST_F(ServeOnTwoHosts, SendsNoTapsOrKeyThatACaptureOfItsPacketsShows) {
  constexpr const char* kCapture = R"(
import socket, sys
packets = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
packets.setsockopt(socket.SOL_SOCKET, 33, 1 << 26)  # SO_RCVBUFFORCE
with open(sys.argv[1], "wb", buffering=0) as file:
    while True:
        file.write(packets.recv(1 << 17))
)";
  const TwoHosts hosts;
  const std::filesystem::path file = folder / "packets";
  const Process capture(hosts.on(0, {"python3", "-c", kCapture, file}));
  ASSERT_TRUE(eventually([&] { return exists(file); })) << capture.err();
  const ServerProcess server(hosts.on(0, serve({fmt::format("--set=serve.listen={}:7700", TwoHosts::kAddresses[0])})));
  EXPECT_EQ(run(hosts.on(1, Argv{"env", "UCX_TLS=tcp"} + client(server.address, 5, 40))).out, local_drafts(5, 40));

  TapRecorder taps(local.drafter.info());
  std::ostringstream ignored;
  run_script(taps, 5, 39, ignored);
  ASSERT_TRUE(eventually([&] { return file_size(file) > taps.bytes.size(); }));
  const std::string packets(MappedFile(file).text());
  for (size_t at = 0; at + 12 <= taps.bytes.size(); at += 1000)
    ASSERT_EQ(packets.find(taps.bytes.substr(at, 12)), std::string::npos);
  EXPECT_EQ(packets.find(read_secret({})), std::string::npos);
  EXPECT_NE(packets.find("dspark"), std::string::npos) << "the key's name, which is in the clear, should show";
}

TEST_F(ServeOnTwoHosts, DraftsAsALocalDrafterAndFreesAClientThatIsCutOff) {
  const TwoHosts hosts;
  make_default_secret();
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
