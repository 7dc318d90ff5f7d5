#include <nlohmann/json.hpp>

#include "collectives/gpu_groups.h"
#include "tests/commands/command_fixture.h"
#include "tests/support/config_text.h"

namespace dspark::test {
namespace {

using testing::HasSubstr;

class PlanCommand : public CommandFixture {
 protected:
  PlanCommand() : CommandFixture("plan") {}

  JsonValue last_shard(const Argv& flags) const { return result(flags)["shards"].elements().back(); }

  const Argv for_bench{"--set=replay.captures="};
};

TEST_F(PlanCommand, ChargesAWindowedDrafterOfADenseTargetOnlyItsWindow) {
  const std::filesystem::path& pair = ConformanceCase::named("qwen3-small").folder();
  const Argv generating{"--set=replay.captures=", "--set=drafter.path=" + (pair / "drafter").string(),
                        "--set=target.path=" + (pair / "target").string(),
                        "--set=generate.prompts=" + (pair / "prompts.jsonl").string(),
                        "--set=generate.max_new_tokens=300"};
  const auto cache_of = [](const JsonValue& shard) { return shard["drafter"]["cache_bytes"].integer(1); };
  const JsonValue whole = last_shard(generating);
  EXPECT_TRUE(whole["target"]["gqa_heads"].present());
  EXPECT_LE(2 * cache_of(last_shard(generating + Argv{"--set=drafter.window=16"})), cache_of(whole));
  EXPECT_THAT(refusal(generating + Argv{"--set=target.taps=attn_res"}), testing::HasSubstr("only prefix"));
}

TEST_F(PlanCommand, ShardsTileTheModel) {
  const std::vector<JsonValue> shards = result({"--ranks=3"})["shards"].elements();
  ASSERT_EQ(shards.size(), 3);
  for (const auto& [key, total] : {std::pair{"heads", 6}, {"mlp", 336}, {"vocabulary", 1009}, {"tap_columns", 544}}) {
    int64_t end = 0;
    for (const JsonValue& shard : shards) {
      const std::vector<int64_t> range = shard[key].integers(0);
      EXPECT_EQ(range.at(0), end) << key;
      EXPECT_GT(range.at(1), end) << key;
      end = range[1];
    }
    EXPECT_EQ(end, total) << key;
  }
}

TEST_F(PlanCommand, CountsThePublishedWeightsOnce) {
  constexpr int64_t kPublishedParameters = 3'562'312'961;
  constexpr int64_t kLmHead = int64_t{163840} * 7168;
  // The confidence head's one row and its bias are each padded to 8.
  constexpr int64_t kPadding = int64_t{7} * (7424 + 1);
  EXPECT_EQ(last_shard(for_bench + Argv{drafter_with(published_config())})["weights_bytes"].integer(0),
            2 * (kPublishedParameters + kLmHead + kPadding));
}

TEST_F(PlanCommand, PredictsTheMemoryOfAReplay) {
  const JsonValue planned = result({"--ranks=2"})["shards"].elements().front();
  const Outcome replay = run(mpirun(2, argv("replay", {})));
  ASSERT_EQ(replay.status, 0) << replay;
  const JsonValue used = JsonValue::read(folder / "summary.json")["memory"];
  for (const char* key : {"weights_bytes", "cache_bytes", "workspace_bytes"}) {
    EXPECT_EQ(planned[key].integer(1), used[key].integer(1)) << key;
  }
}

TEST_F(PlanCommand, PlansTheShareThatABenchWouldTime) {
  const Argv one_of_three = for_bench + Argv{"--set=bench.context=100", "--set=bench.one_rank_of=3"};
  const JsonValue third = last_shard(one_of_three + Argv{"--set=bench.one_rank_of=1", "--ranks=3"});
  const JsonValue alone = last_shard(one_of_three);
  EXPECT_THAT(alone["heads"].integers(0), testing::ElementsAre(4, 6));
  EXPECT_EQ(alone["total_bytes"].integer(0), third["total_bytes"].integer(0));
  EXPECT_THAT(refusal(one_of_three + Argv{"--ranks=2"}), HasSubstr("needs a job of one rank"));
}

TEST_F(PlanCommand, PlansAServerWithItsOwnBatch) {
  const auto workspace = [&](const Argv& flags) {
    const JsonValue plan = result(for_bench + flags);
    EXPECT_EQ(plan["command"].text(), "serve");
    return plan["shards"].elements().front()["workspace_bytes"].integer(1);
  };
  const int64_t usual = workspace({"--set=serve.listen=127.0.0.1:7700", "--set=runtime.max_batch=16"});
  EXPECT_GT(workspace({"--set=runtime.max_batch=64"}), usual);

  const Outcome both = run(argv("plan", for_bench + Argv{"--set=serve.max_clients=2", "--set=bench.batch=3"}));
  EXPECT_THAT(both.out, testing::AllOf(HasSubstr("For `serve`"), HasSubstr("The `bench` keys are left out")));
}

TEST_F(PlanCommand, ChargesEachTransportItsOwnBuffers) {
  const auto cuda_bytes = [&](const Argv& flags) {
    return last_shard(flags + Argv{"--set=runtime.device=cuda"})["cuda_bytes"].integer(1);
  };
  const int64_t alone = cuda_bytes({});
  const int64_t mailbox = cuda_bytes({"--ranks=2"}) - alone;
  EXPECT_EQ(mailbox, 2 * 2 * 512 * 200 * 2);  // buffers, ranks, rows, width, bytes
  EXPECT_EQ(cuda_bytes({"--ranks=2", "--set=runtime.collectives=nccl"}) - alone, kNcclOverheadBytes);
  EXPECT_EQ(cuda_bytes({"--ranks=4", "--set=runtime.collectives=two_level"}) - alone, mailbox + kNcclOverheadBytes);
}

TEST_F(PlanCommand, SaysThatARemoteDrafterNeedsALocalConfig) {
  Argv command = argv("plan", {"--set=generate.remote_drafter=127.0.0.1:0", "--set=drafter.path="});
  command[2] = ConformanceCase::named("k3-small").experiment();
  EXPECT_THAT(run(command).err, HasSubstr("plan does not ask generate.remote_drafter"));
}

TEST_F(PlanCommand, RefusesAGenerationWhoseDrafterNoGpuCanRun) {
  const std::filesystem::path experiment = ConformanceCase::named("k3-small").experiment();
  nlohmann::json config = JsonValue::read(experiment.parent_path() / "drafter/config.json").raw();
  config["kv_lora_rank"] = 1024;
  Argv command = argv("plan", {drafter_with(config.dump()), "--set=runtime.device=cuda"});
  command[2] = experiment;
  EXPECT_THAT(run(command).err, HasSubstr("kv_lora_rank is 1024"));
}

TEST_F(PlanCommand, RefusesWhatCannotRun) {
  const Argv small_cache{"--set=runtime.cache_tokens=64"};
  EXPECT_THAT(refusal(small_cache), HasSubstr("a.safetensors: a context of 70 tokens"));
  EXPECT_THAT(refusal(small_cache + for_bench + Argv{"--set=bench.context=100"}), HasSubstr("the sweep needs"));

  const Argv wide = for_bench + Argv{drafter_with(published_config(R"("kv_lora_rank": 1024)"))};
  EXPECT_THAT(refusal(wide + Argv{"--set=runtime.device=cuda"}), HasSubstr("kv_lora_rank is 1024"));
  EXPECT_EQ(last_shard(wide)["cuda_bytes"].integer(0), 0);
}

}  // namespace
}  // namespace dspark::test
