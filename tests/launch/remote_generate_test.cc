#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

#include "dspark/connect.h"
#include "tests/support/conformance.h"
#include "tests/support/server_process.h"
#include "tests/support/target_conformance.h"

namespace dspark::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

/// Runs `dspark generate` on the k3-small case, with its drafter behind `dspark serve`.
class RemoteGenerate : public testing::Test {
 protected:
  static constexpr int kCacheTokens = 1024;

  static Argv command(const char* name, const Argv& flags, const char* conformance_case = "k3-small") {
    return Argv{dspark_program(), name, ConformanceCase::named(conformance_case).experiment(),
                "--set=runtime.device=cpu", "--set=runtime.batch_invariant=true"} +
           flags;
  }

  Argv generate(const char* output, const Argv& flags) const {
    return command("generate", Argv{"--output", folder / output, "--overwrite"} + flags);
  }

  Argv remotely(const Argv& flags = {}) const {
    return generate("remote", Argv{"--set=drafter.path=", "--set=generate.remote_drafter=" + server.address,
                                   "--set=serve.secret_file=" + secret} +
                                  flags);
  }

  static Outcome succeed(const Argv& job) {
    Outcome outcome = run(job);
    EXPECT_EQ(outcome.status, 0) << outcome;
    return outcome;
  }

  std::vector<json> lines(const char* file) const {
    std::vector<json> found = read_json_lines(folder / file);
    std::ranges::stable_sort(found, {}, [](const json& line) { return line.at("request").get<std::string>(); });
    return found;
  }

  json summary() const { return JsonValue::read(folder / "remote/summary.json").raw(); }

  ScratchFolder folder;
  std::string secret = folder.write("secret", "0123456789abcdef0123\n");
  ServerProcess server{command(
      "serve", {"--set=serve.listen=127.0.0.1:0", "--set=serve.secret_file=" + secret,
                "--set=serve.client_cache_share=1", fmt::format("--set=runtime.cache_tokens={}", kCacheTokens)})};
};

TEST_F(RemoteGenerate, GivesTheRoundsOfALocalDrafter) {
  for (const char* temperature : {"--set=sampling.temperature=0", "--set=sampling.temperature=0.8"}) {
    succeed(generate("local", {temperature}));
    succeed(remotely({temperature}));
    EXPECT_EQ(lines("remote/outputs.jsonl"), lines("local/outputs.jsonl"));
    EXPECT_EQ(lines("remote/rounds.jsonl"), lines("local/rounds.jsonl"));
    EXPECT_GT(summary()["rounds"], 0);
    EXPECT_EQ(summary()["drafter_failure"], nullptr);
  }
}

TEST_F(RemoteGenerate, SamplesOnTwoRanksWithADrafterOfOne) {
  succeed(mpirun(2, remotely({"--set=sampling.temperature=0.8", "--set=generate.stop_tokens=[]"})));
  EXPECT_GT(summary()["rounds"], 0);
  EXPECT_EQ(summary()["new_tokens"], 96);
}

class RemoteGenerateLosingItsServer : public RemoteGenerate, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, RemoteGenerateLosingItsServer, testing::Values(SIGKILL, SIGSTOP, SIGTERM),
                         [](const auto& test) { return sigabbrev_np(test.param); });

TEST_P(RemoteGenerateLosingItsServer, GoesOnWithoutDraftsToTheSameText) {
  const Argv in_turn{"--set=runtime.max_batch=1", "--set=generate.max_new_tokens=60", "--set=runtime.timeout_s=10"};
  succeed(mpirun(2, generate("plain", in_turn + Argv{"--set=drafter.tokens=0"})));

  Process job(mpirun(2, remotely(in_turn)));
  const std::filesystem::path outputs = folder / "remote/outputs.jsonl";
  ASSERT_TRUE(eventually([&] { return exists(outputs) && file_size(outputs) > 0; })) << job.err();
  server.process.signal(GetParam());
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("going on without drafts"));
  EXPECT_THAT(summary()["drafter_failure"].dump(), HasSubstr(server.address));
  EXPECT_GT(summary()["rounds"], 0);
  EXPECT_EQ(lines("remote/outputs.jsonl"), lines("plain/outputs.jsonl"));
}

TEST_F(RemoteGenerate, GoesWithoutDraftsWhileOtherClientsFillTheCache) {
  const auto other = connect(server.address, {.secret_file = secret});
  const Request hoard = other->open({.reserve_tokens = kCacheTokens - other->info().block_rows});
  EXPECT_THAT(succeed(remotely()).err, HasSubstr("the drafter's cache is full"));
  EXPECT_THAT(summary()["warnings"].dump(), HasSubstr("the drafter's cache is full"));
  EXPECT_EQ(summary()["rounds"], 0);
  EXPECT_EQ(summary()["new_tokens"], 96);
}

TEST_F(RemoteGenerate, SaysWhyItCannotUseAServer) {
  const ServerProcess misfit(
      command("serve", {"--set=serve.listen=127.0.0.1:0", "--set=serve.secret_file=" + secret}, "mla-small"));
  for (const auto& [flag, reason] : std::vector<std::pair<std::string, std::string>>{
           {"generate.remote_drafter=" + misfit.address, "does not fit the target"},
           {"generate.remote_drafter=7700", "HOST:PORT"},
           {"serve.secret_file=", "different keys"},
           {"drafter.tokens=3", "drafts 7"},
           {"generate.max_new_tokens=2000", "the whole cache holds 1024"}}) {
    const Outcome outcome = run(remotely({"--set=" + flag}));
    EXPECT_EQ(outcome.status, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(reason));
    EXPECT_FALSE(exists(folder / "remote/summary.json")) << "the target was loaded first";
  }
  server.process.signal(SIGTERM);
  server.process.wait();
  const Outcome outcome = run(remotely());
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("nothing listens there"));
}

}  // namespace
}  // namespace dspark::test
