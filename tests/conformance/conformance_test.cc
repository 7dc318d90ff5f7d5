#include "tests/support/conformance.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "collectives/platform.h"
#include "tests/support/devices.h"

namespace dspark::test {
namespace {

struct Setting {
  std::string name;
  DeviceKind device;
  Transport transport;
  int ranks;
};

std::vector<Setting> settings() {
  std::vector<Setting> all;
  for (const char* name : {"mla-small", "mla-odd"}) {
    for (const int ranks : {1, 2, 3, 4}) {
      all.push_back({name, DeviceKind::kCpu, Transport::kMpi, ranks});
      all.push_back({name, DeviceKind::kCuda, Transport::kNccl, ranks});
    }
  }
  for (const char* name : {"gqa-deepspec", "gqa-specforge", "gqa-speculators", "dflash-zlab"}) {
    for (const int ranks : {1, 2, 3}) {
      all.push_back({name, DeviceKind::kCpu, Transport::kMpi, ranks});
      all.push_back({name, DeviceKind::kCuda, Transport::kNccl, ranks});
    }
  }
  all.push_back({"gqa-speculators", DeviceKind::kCuda, Transport::kPeer, 3});
  all.push_back({"mla-small", DeviceKind::kCuda, Transport::kNccl, 8});
  for (const int ranks : {2, 4, 8}) all.push_back({"mla-small", DeviceKind::kCuda, Transport::kPeer, ranks});
  for (const int ranks : {1, 2}) all.push_back({"k3-full", DeviceKind::kCuda, Transport::kNccl, ranks});
  return all;
}

/// Such as mla_small_cuda_peer_np4.
std::string test_name(const testing::TestParamInfo<Setting>& test) {
  const Setting& setting = test.param;
  std::string name =
      fmt::format("{}_{}_{}_np{}", setting.name, name_of(setting.device), name_of(setting.transport), setting.ranks);
  std::ranges::replace(name, '-', '_');
  return name;
}

class Conformance : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    if (GetParam().device == DeviceKind::kCuda) need_gpu();
  }
};

TEST_P(Conformance, Replay) {
  const auto& [name, device, transport, ranks] = GetParam();
  const ConformanceCase& files = ConformanceCase::named(name);
  const ScratchFolder output;
  const Argv choices = {"--set", fmt::format("runtime.device={}", name_of(device)), "--set",
                        fmt::format("runtime.collectives={}", name_of(transport))};

  const Outcome outcome = run(mpirun(ranks, Argv{dspark_program()} + files.replay_arguments(output.path()) + choices));
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_TRUE(files.matches(output.path(), ranks));
  const JsonValue summary = JsonValue::read(output / "summary.json");
  EXPECT_EQ(summary["device"].text(), name_of(device));
  EXPECT_EQ(summary["transport"].text(), name_of(ranks == 1 ? Transport::kNone : transport));
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(settings()), test_name);

class GpuMemory : public testing::Test {
 protected:
  void SetUp() override { need_gpu(); }
};

// The GPU counts every process, so this needs it to itself.
TEST_F(GpuMemory, IsAsPlannedFor_k3_full_cuda) {
  const ScratchFolder output;
  const Argv replay = Argv{dspark_program()} + ConformanceCase::named("k3-full").replay_arguments(output.path());
  Argv plan = replay;
  plan[1] = "plan";
  for (const Argv& command : {plan, replay}) {
    const Outcome outcome = run(command);
    ASSERT_EQ(outcome.status, 0) << outcome;
  }
  const JsonValue memory = JsonValue::read(output / "summary.json")["memory"];
  const auto bytes = [](const JsonValue& value) { return static_cast<double>(value.integer(0)); };
  const double measured = bytes(memory["measured_bytes"]);
  EXPECT_LE(measured, bytes(memory["weights_bytes"]) + bytes(memory["cache_bytes"]) + 1.5e9);
  EXPECT_NEAR(bytes(JsonValue::read(output / "plan.json")["shards"].elements()[0]["total_bytes"]), measured,
              0.05 * measured);
}

TEST_F(GpuMemory, QuantisingAtLoadTakesLittleMore_k3_full_cuda) {
  // The GPU's memory besides the weights, and the host's peak.
  const auto overheads = [](std::string_view weights) {
    const ScratchFolder output;
    const Outcome outcome =
        run(Argv{dspark_program()} + ConformanceCase::named("k3-full").replay_arguments(output.path()) +
            Argv{fmt::format("--set=drafter.weights={}", weights)});
    EXPECT_EQ(outcome.status, 0) << outcome;
    const JsonValue memory = JsonValue::read(output / "summary.json")["memory"];
    return std::pair{memory["measured_bytes"].integer(0) - memory["weights_bytes"].integer(0), outcome.peak_bytes};
  };
  const auto [plain_gpu, plain_host] = overheads("bf16");
  for (const char* weights : {"fp8", "mxfp4"}) {
    const auto [gpu, host] = overheads(weights);
    RecordProperty(weights, fmt::format("GPU {:+} bytes, host {:+}", gpu - plain_gpu, host - plain_host));
    EXPECT_LE(gpu - plain_gpu, 256'000'000) << weights;
    EXPECT_LE(host - plain_host, 256'000'000) << weights;
  }
}

}  // namespace
}  // namespace dspark::test
