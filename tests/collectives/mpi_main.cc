#include <fmt/core.h>
#include <gtest/gtest.h>

#include <optional>

#include "collectives/mpi_communicator.h"
#include "tests/collectives/mpi_world.h"

namespace dspark::test {
namespace {

constexpr Seconds kTimeout{60};

std::optional<MpiCommunicator> current_world;

/// Lends each test its world, and fails it on rank 0, which alone prints, if it failed anywhere.
class RankListener final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { current_world.emplace(MPI_COMM_WORLD, kTimeout); }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (!part.failed()) return;
    const char* file = part.file_name() != nullptr ? part.file_name() : "exception";
    failures_ += fmt::format("{}:{}: {}\n", file, part.line_number(), part.message());
  }

  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    current_world.reset();
    MpiCommunicator ranks(MPI_COMM_WORLD, 2 * kTimeout);
    const std::vector<std::string> failures = ranks.gather_text(failures_);
    for (int r = 1; r < ranks.size() && ranks.rank() == 0; ++r) {
      if (!failures[r].empty()) ADD_FAILURE() << "on rank " << r << ":\n" << failures[r];
    }
    failures_.clear();
  }

  std::string failures_;
};

}  // namespace

Communicator& world() { return current_world.value(); }

}  // namespace dspark::test

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  testing::InitGoogleTest(&argc, argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (rank != 0) delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new dspark::test::RankListener);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
