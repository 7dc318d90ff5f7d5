#include "base/host.h"
#include "tests/commands/command_fixture.h"

namespace dspark::test {
namespace {

class DoctorCommand : public CommandFixture {
 protected:
  DoctorCommand() : CommandFixture("doctor") {}
};

TEST_F(DoctorCommand, DescribesEachOfTwoRanks) {
  const JsonValue doctor = result({}, 2);
  EXPECT_EQ(doctor["format_version"].integer(0), 1);
  EXPECT_EQ(doctor["ranks"].integer(0), 2);
  EXPECT_EQ(doctor["device"].text(), "cpu");
  EXPECT_EQ(doctor["transport"].text(), "mpi");
  EXPECT_THAT(doctor["versions"].keys(), testing::ElementsAre("dspark", "mpi"));
  const std::vector<JsonValue> hardware = doctor["hardware"].elements();
  ASSERT_EQ(hardware.size(), 2);
  for (const int rank : {0, 1}) {
    EXPECT_EQ(hardware[rank]["rank"].integer(0), rank);
    EXPECT_EQ(hardware[rank]["host"].text(), host_name());
    EXPECT_NE(hardware[rank]["device"].text(), "");
  }
}

}  // namespace
}  // namespace dspark::test
