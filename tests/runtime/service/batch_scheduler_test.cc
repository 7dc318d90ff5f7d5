#include "runtime/service/batch_scheduler.h"

#include <gmock/gmock.h>

#include <list>

#include "tests/support/process.h"

namespace dspark::test {
namespace {

using Kind = Operation::Kind;

/// Notes each extension as 0, and each round as its size.
class NotingDrafter final : public Drafter {
 public:
  Seconds round_time{};
  Seconds row_time{};
  std::vector<int> notes;
  std::vector<int> rows;

  const DrafterInfo& info() const override { return info_; }
  bool can_reserve(int /*tokens*/) const override { return true; }
  RequestId open_request(const RequestOptions& /*options*/) override { return next_id_++; }
  int reserve_request(RequestId /*request*/, int tokens) override { return tokens; }
  void extend_request(RequestId /*request*/, const Taps& taps) override {
    notes.push_back(0);
    rows.push_back(taps.rows);
    std::this_thread::sleep_for(taps.rows * row_time);
  }
  int request_length(RequestId /*request*/) const override { return 0; }
  void close_request(RequestId /*request*/) noexcept override {}

 private:
  std::vector<Draft> run_round(std::span<const RequestId> /*requests*/, std::span<const int32_t> anchors,
                               std::span<const Embeddings> /*embeddings*/) override {
    if (anchors.empty()) return {};
    notes.push_back(static_cast<int>(anchors.size()));
    std::this_thread::sleep_for(round_time);
    std::vector<Draft> drafts;
    for (const int32_t anchor : anchors) drafts.push_back({.tokens = {anchor + 1}});
    return drafts;
  }

  DrafterInfo info_{.vocabulary = 100, .tokens = 1, .max_batch = 4, .max_positions = 1000};
  RequestId next_id_ = 0;
};

class Scheduling : public testing::Test {
 protected:
  static constexpr int kPromptRows = 3;
  static constexpr float kValues = 0;

  /// Starts a client that extends by `rows` and perhaps proposes, `steps` times. Returns once the first step waits.
  void add_client(int rows, bool proposes, int steps = 1) {
    const auto anchor = static_cast<int32_t>(clients.size());
    BatchScheduler::Client& client = clients.emplace_back(scheduler, "a client");
    threads.emplace_back([=, &client] {
      std::vector<Operation> step{{.kind = Kind::kOpen}};
      for (int i = 0; i < steps; ++i, step.clear()) {
        if (rows > 0) step.push_back({.kind = Kind::kExtend, .array = {.data = &kValues, .rows = rows}});
        if (proposes) step.push_back({.kind = Kind::kPropose, .anchor = anchor});
        const Result result = client.ask(step, {}).back();
        EXPECT_EQ(result.draft.tokens, proposes ? std::vector{anchor + 1} : std::vector<int32_t>{});
      }
    });
    ASSERT_TRUE(eventually([&] { return scheduler.waiting() == std::ssize(clients); }));
  }

  std::vector<int> run() {
    {
      const std::jthread engine([&](const std::stop_token& stop) { scheduler.run(stop); });
      threads.clear();
    }
    return drafter.notes;
  }

  NotingDrafter drafter;
  ServiceMetrics metrics;
  BatchScheduler scheduler{drafter, metrics};
  std::list<BatchScheduler::Client> clients;
  std::vector<std::jthread> threads;
};

TEST_F(Scheduling, FillsRoundsFromAllClients) {
  for (int i = 0; i < 6; ++i) add_client(0, true);
  EXPECT_THAT(run(), testing::ElementsAre(4, 2));
}

TEST_F(Scheduling, TakesInOnePieceOfAPromptBetweenRounds) {
  for (int i = 0; i < 3; ++i) add_client(kPromptRows, false);
  for (int i = 0; i < 5; ++i) add_client(0, true);
  EXPECT_THAT(run(), testing::ElementsAre(4, 0, 1, 0, 0));
}

TEST_F(Scheduling, APromptWaitsItsTurnThoughItProposesAndARoundsRowsDoNot) {
  for (int i = 0; i < 2; ++i) add_client(kPromptRows, true);
  add_client(kPromptRows - 1, false);
  add_client(0, true);
  EXPECT_THAT(run(), testing::ElementsAre(0, 1, 0, 1, 0, 1));
}

TEST_F(Scheduling, SlicesAPromptOnlyWhileAnotherClientDrafts) {
  drafter.row_time = Seconds{1e-3};
  add_client(3 * BatchScheduler::kLeastSliceRows + 1, false);
  add_client(0, true);
  run();
  EXPECT_THAT(drafter.rows, testing::ElementsAre(16, 16, 16, 1));
}

TEST_F(Scheduling, TakesInALoneClientsPromptWhole) {
  add_client(500, true, 2);
  run();
  EXPECT_THAT(drafter.rows, testing::ElementsAre(500, 500));
}

TEST_F(Scheduling, KeepsClientsThatComeStraightBackInOneRound) {
  drafter.round_time = Seconds{0.5};
  for (int i = 0; i < 3; ++i) add_client(0, true, 6);
  // The second round may start before all are back, for none has shown yet that it is quick.
  EXPECT_THAT(run(), testing::Contains(3).Times(testing::Ge(4)));
}

}  // namespace
}  // namespace dspark::test
