#include <gmock/gmock.h>

#include "tests/support/process.h"

namespace dspark::test {
namespace {

class DistributedSuite : public testing::TestWithParam<int> {};

TEST_P(DistributedSuite, PassesOnEveryRank) {
  const Outcome suite =
      run(mpirun(GetParam(), {dspark_program().replace_filename("dspark_mpi_tests"), "--gtest_color=no"}));
  EXPECT_EQ(suite.status, 0) << suite;
  EXPECT_THAT(suite.out, testing::ContainsRegex("PASSED  . [1-9]"));
}

INSTANTIATE_TEST_SUITE_P(Ranks, DistributedSuite, testing::Values(2, 3), testing::PrintToStringParamName());

}  // namespace
}  // namespace dspark::test
