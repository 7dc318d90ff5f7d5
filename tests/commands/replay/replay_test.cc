#include <malloc.h>

#include <set>

#include "commands/replay/summary_text.h"
#include "tests/commands/replay/scripted_replay.h"
#include "tests/support/refusal.h"

namespace dspark {
namespace {

using test::refuses_with;
using testing::ElementsAre;
using testing::HasSubstr;
using Step = test::CountingDrafter::Step;

class ReplayRounds : public test::ScriptedReplay {
 protected:
  std::vector<int> saved(const char* key) const {
    std::vector<int> values;
    for (const ResultJson& round : saved_rounds()) values.push_back(round[key]);
    return values;
  }
  void record_steps() {
    drafter.on_step = [this](Step step, std::vector<Draft>&) { steps.push_back(step); };
  }

  std::vector<Step> steps;
};

TEST_F(ReplayRounds, FollowTheAcceptedPrefixWhileAWholeBlockFits) {
  add_capture("a", 15, 100);
  const ResultJson summary = run();
  EXPECT_THAT(saved("position"), ElementsAre(4, 5, 7, 11));
  EXPECT_THAT(saved("accepted"), ElementsAre(0, 1, 3, 3));
  EXPECT_EQ(to_text(saved_rounds()[1]),
            R"({"request":"a","position":5,"drafts":[106,999,108],"confidence":[0.1,0.1,0.1],"accepted":1})");
  EXPECT_EQ(summary, saved_summary());
  EXPECT_EQ(summary["partial"], false);
  EXPECT_EQ(summary["rounds"], 4);
  EXPECT_EQ(summary["acceptance_length"], 2.75);
  EXPECT_EQ(summary["acceptance_by_position"], ResultJson({0.75, 0.5, 0.5}));
  EXPECT_EQ(summary["experiment"]["target"]["taps"], "prefix");

  add_capture("a", 14, 100);
  output.overwrite = true;
  run();
  EXPECT_THAT(saved("position"), ElementsAre(4, 5, 7));
}

TEST_F(ReplayRounds, StayWithinEachRunOfALossMask) {
  add_capture("a", 18);
  experiment.replay.index = folder.write("index", R"({"id":"a","loss_mask":[0,1,1,1,1,1,0,1,1,1,0,0,1,1,1,1,1,0]})");
  run();
  EXPECT_THAT(saved("position"), ElementsAre(1, 12, 13));
}

TEST_F(ReplayRounds, WithoutDraftsAreOnePerToken) {
  add_capture("a", 7);
  experiment.drafter.tokens = 0;
  experiment.replay.top_logits = 2;
  EXPECT_EQ(run()["acceptance_length"], 1);
  EXPECT_THAT(saved("position"), ElementsAre(4, 5, 6));
}

TEST_F(ReplayRounds, AreCountedByGroupAndShortCapturesAreNamed) {
  for (const char* name : {"a", "b"}) add_capture(name, 8);
  add_capture("c", 9);
  add_capture("empty", 0);
  add_capture("short", 7);
  experiment.replay.index = folder.write("index", R"({"id":"a","group":"x"}
                                                     {"id":"c","group":"x"})");
  const ResultJson summary = run();
  EXPECT_EQ(summary["requests"], 3);
  EXPECT_EQ(summary["too_short_names"], ResultJson({"empty", "short"}));
  EXPECT_EQ(summary["acceptance_by_group"].size(), 1);
  EXPECT_EQ(summary["acceptance_by_group"]["x"]["rounds"], 3);
  EXPECT_THAT(summary_text(summary), testing::ContainsRegex("x +2 +3 +1.333 +1.00-4.00 +0.33 0.00 0.00"));
  EXPECT_THAT(summary_text(summary), HasSubstr("2 of 5 captures"));
  EXPECT_THAT(summary_text(summary), HasSubstr("only agreement"));
}

TEST_F(ReplayRounds, WithoutAnyThereIsNoFigure) {
  add_capture("short", 3);
  const ResultJson summary = run();
  EXPECT_TRUE(summary["acceptance_length"].is_null());
  EXPECT_THAT(summary_text(summary), testing::StartsWith("Too short"));
  EXPECT_THAT(summary_text(summary), HasSubstr("include_output_tokens"));
}

TEST_F(ReplayRounds, DoNotDependOnTheBatchTheCacheOrTheChunks) {
  for (int i = 0; i < 9; ++i) add_capture(std::to_string(i), 20 + 23 * (i * 5 % 9), i);
  experiment.replay.prompt_tokens = 15;
  run();
  const std::vector<ResultJson> expected = saved_rounds();
  output.overwrite = true;
  for (const auto& [batch, capacity, chunk] : {std::array{1, 1000, 1}, {4, 1000, 7}, {16, 200, 2048}}) {
    experiment.runtime.max_batch = batch;
    experiment.runtime.prefill_rows = chunk;
    drafter.capacity = capacity;
    steps.clear();
    record_steps();
    run();
    EXPECT_THAT(saved_rounds(), testing::UnorderedElementsAreArray(expected));
    EXPECT_LE(std::ranges::max(steps, {}, &Step::requests).requests, batch);
  }
}

TEST_F(ReplayRounds, GoOnWhileANewcomersPromptIsFed) {
  add_capture("a", 100);
  add_capture("b", 8);
  add_capture("c", 204);
  experiment.replay.index = folder.write("index", R"({"id":"c","prompt_tokens":200})");
  experiment.runtime.max_batch = 2;
  experiment.runtime.prefill_rows = 21;
  drafter.right = [](int) { return 0; };
  record_steps();
  run();
  // "b" leaves after one round. Then each round of "a" carries its own row and 20 of the prompt of "c".
  for (int i = 1; i <= 10; ++i) {
    EXPECT_EQ(steps[i].rows, 21);
    EXPECT_EQ(steps[i].requests, i < 10 ? 1 : 2);
  }
}

TEST_F(ReplayRounds, AskForTheCacheOfTheLongestBatch) {
  for (const int length : {20, 240, 140, 70}) add_capture(std::to_string(length), length);
  experiment.runtime.max_batch = 2;
  const DrafterConfig config = test::two_tap_config();
  EXPECT_EQ(Replay(experiment, config, "", {}).wanted_cache_tokens(),
            cache_footprint(236, experiment.drafter, config) + cache_footprint(136, experiment.drafter, config));
}

TEST_F(ReplayRounds, ACaptureThatNeverFitsIsRefusedBeforeAnythingIsLost) {
  add_capture("a", 10);
  const ResultJson earlier = run();
  add_capture("z", 100);
  output.overwrite = true;
  drafter.capacity = 95;
  record_steps();
  EXPECT_THAT(running(), refuses_with("z.safetensors", "96 tokens never fit 95"));
  EXPECT_TRUE(steps.empty());
  EXPECT_EQ(saved_summary(), earlier);
}

TEST_F(ReplayRounds, AreSeededByTheNameAndTheExperimentsSeed) {
  std::vector<uint64_t> seeds;
  drafter.on_open = [&](const RequestOptions& options) {
    EXPECT_EQ(options.temperature, 0.5);
    seeds.push_back(options.seed);
  };
  experiment.sampling.temperature = 0.5;
  output = {};
  add_capture("b", 10);
  EXPECT_THAT(summary_text(run()), HasSubstr("not live acceptance"));
  add_capture("a", 10);
  run();
  experiment.sampling.seed = 1;
  run();
  ASSERT_EQ(seeds.size(), 5);
  EXPECT_EQ(seeds[2], seeds[0]);
  EXPECT_EQ(std::set(seeds.begin(), seeds.end()).size(), 4);
}

TEST_F(ReplayRounds, ShowTheTopLogitsWithTheLowestIdFirstOnTies) {
  add_capture("a", 7);
  experiment.drafter.tokens = 2;
  experiment.replay.top_logits = 3;
  experiment.replay.final_hidden = true;
  drafter.on_step = [](Step, std::vector<Draft>& drafts) {
    drafts[0].logits = {-3, 2, -1, 2, NAN, -5, -5, -5};
    drafts[0].hidden = {1, 2, 3, 4};
  };
  run();
  const ResultJson round = saved_rounds().at(0);
  EXPECT_EQ(to_text(round["top_ids"]), "[[1,3,2],[1,2,3]]");
  EXPECT_EQ(to_text(round["top_logits"][0]), "[2.0,2.0,-1.0]");
  EXPECT_EQ(to_text(round["final_hidden"]), "[[1.0,2.0],[3.0,4.0]]");
}

TEST_F(ReplayRounds, OfALongRequestWaitOnTheDisk) {
  add_capture("a", 200);
  experiment.replay.final_hidden = true;
  drafter.right = [](int) { return 0; };
  std::vector<size_t> heaps;
  drafter.on_step = [&](Step, std::vector<Draft>& drafts) {
    drafts[0].hidden.assign(3 * 1500, 1.2345678e-20F);
    heaps.push_back(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  run();
  const std::vector<int> positions = saved("position");
  EXPECT_EQ(positions.size(), 193);
  EXPECT_TRUE(std::ranges::is_sorted(positions));
  EXPECT_GT(file_size(output.folder / "rounds.jsonl"), 10 * Spool::kMemoryBytes);
  EXPECT_LT(std::ranges::max(heaps) - heaps.front(), 3 * Spool::kMemoryBytes);
}

TEST_F(ReplayRounds, KeepNamesThatAreNotUtf8Apart) {
  for (const char* name : {"caf\xE9", "caf\xE8"}) add_capture(name, 8);
  run();
  EXPECT_EQ(saved_rounds().at(0)["request"], R"(caf\xe8)");
  EXPECT_EQ(saved_rounds().at(1)["request"], R"(caf\xe9)");
  output.resume = true;
  EXPECT_FALSE(needs_drafter());
}

TEST_F(ReplayRounds, KeepOnlyANameAndAnIndexPlacePerCapture) {
  size_t most_heap = 0;
  size_t most_mappings = 0;
  int count = 0;
  drafter.on_step = [&](Step, std::vector<Draft>&) {
    if (++count % 7 != 0) return;
    const struct mallinfo2 heap = mallinfo2();
    most_heap = std::max(most_heap, heap.uordblks + heap.hblkhd);
    std::ifstream maps("/proc/self/maps");
    size_t mappings = 0;
    for (std::string line; std::getline(maps, line);) mappings += line.ends_with(".safetensors") ? 1 : 0;
    most_mappings = std::max(most_mappings, mappings);
  };
  output = {};
  const auto heap_with = [&](int captures) {
    std::ofstream index(experiment.replay.index = folder / "index");
    for (int i = 0; i < captures; ++i) {
      add_capture(std::to_string(i), 40);
      index << fmt::format(R"({{"id": {}, "prompt_tokens": 4, "group": {}}})", i, i % 3) << '\n';
    }
    index.close();
    EXPECT_EQ(run()["requests"], captures);
    return most_heap;
  };
  const size_t few = heap_with(200);
  EXPECT_LT(heap_with(2000) - few, 1800 * 100);
  EXPECT_EQ(most_mappings, experiment.runtime.max_batch);
}

}  // namespace
}  // namespace dspark
