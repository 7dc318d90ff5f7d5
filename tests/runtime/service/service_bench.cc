// Times a round of a drafter with random weights: in this process, and through `dspark serve` on this machine.
//
//   dspark_service_bench DRAFTER_FOLDER [ROUNDS]

#include <fmt/core.h>
#include <ucp/api/ucp.h>

#include <barrier>
#include <cstdlib>
#include <thread>

#include "commands/bench/samples.h"
#include "commands/reports/text_table.h"
#include "dspark/connect.h"
#include "runtime/drafter/local_drafter.h"
#include "tests/support/server_process.h"
#include "tests/support/tiny_model.h"

namespace dspark::test {
namespace {

constexpr int kContext = 1024;
constexpr int kNewRows = 4;
constexpr int kClients = 16;
constexpr int kWarmUp = 10;
/// Random weights have flat logits. At this temperature, a draft has about a hundred tokens to be drawn from.
constexpr float kTemperature = 0.2F;

/// One request, whose context passes kContext halfway through its timed rounds. Its taps are on the host.
class Target {
 public:
  Target(Drafter& drafter, int rounds, float temperature)
      : drafter_(drafter), request_(drafter.open({.temperature = temperature, .reserve_tokens = 2 * kContext})) {
    const DrafterInfo& info = drafter.info();
    taps_ = {.rows = kNewRows, .taps = static_cast<int>(info.tap_layers.size()), .width = info.tap_width};
    for (const float value : noise("taps", kNewRows * taps_.stride(), 1)) values_.push_back(to_bf16(value));
    taps_.data = values_.data();
    for (int i = kWarmUp + rounds / 2; i < kContext / kNewRows; ++i) request_.extend(taps_);
    time(kWarmUp);
  }

  /// The median round, in microseconds.
  double time(int rounds) {
    std::vector<double> times(rounds);
    for (double& time : times) {
      const Stopwatch stopwatch;
      request_.extend(taps_);
      drafter_.propose(std::array{&std::as_const(request_)}, std::array{0}, {}, Probabilities::kSparse);
      time = 1e3 * stopwatch.elapsed_ms();
    }
    return Samples(times).median();
  }

 private:
  Drafter& drafter_;
  Request request_;
  std::vector<Bf16> values_;
  Taps taps_;
};

double rounds_per_second(const std::string& address, int clients, int rounds) {
  Stopwatch stopwatch;
  Seconds lap{};
  std::barrier together(clients, [&]() noexcept { lap = std::exchange(stopwatch, {}).elapsed(); });
  std::vector<std::jthread> threads(clients);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const auto drafter = connect(address);
      Target target(*drafter, rounds, 0);
      together.arrive_and_wait();
      target.time(rounds);
      together.arrive_and_wait();
    });
  }
  threads.clear();
  return clients * rounds / lap.count();
}

/// The median round of one client while another streams long prompts.
double round_beside_prompts(const std::string& address, int rounds) {
  const std::jthread streamer([&](const std::stop_token& stop) {
    constexpr int kPromptRows = 4096;
    const auto drafter = connect(address);
    Taps taps{.rows = kPromptRows,
              .taps = static_cast<int>(drafter->info().tap_layers.size()),
              .width = drafter->info().tap_width};
    const std::vector<Bf16> values(kPromptRows * taps.stride(), to_bf16(1.0F));
    taps.data = values.data();
    while (!stop.stop_requested()) drafter->open().extend(taps);
  });
  const auto drafter = connect(address);
  Target target(*drafter, rounds, 0);
  std::this_thread::sleep_for(Seconds{1});
  return target.time(rounds);
}

void measure(const std::filesystem::path& folder, int rounds) {
  const auto whole = [](double value) { return fmt::format("{:.0f}", value); };
  TextTable table({"drafter", "greedy us", "added", "sampled us", "added", "rounds/s", "of 16 clients", "ratio",
                   "beside prompts, us"});
  SoloCommunicator world;
  LocalDrafter local(DrafterSetup{{.path = folder, .random_weights = true}}, world);
  const double greedy = Target(local, rounds, 0).time(rounds);
  const double sampled = Target(local, rounds, kTemperature).time(rounds);
  table.add({"local", whole(greedy), "", whole(sampled)});

  const ScratchFolder scratch;
  const auto experiment =
      scratch.write("serve.yaml", "drafter: {random_weights: true}\nserve: {listen: '127.0.0.1:0'}");
  const ServerProcess server({dspark_program(), "serve", experiment, "--set=drafter.path=" + folder.string()});
  for (const std::string name : {"shared memory", "TCP"}) {
    if (name == "TCP") setenv("UCX_TLS", "tcp", 1);
    const double remote_greedy = Target(*connect(server.address), rounds, 0).time(rounds);
    const double remote_sampled = Target(*connect(server.address), rounds, kTemperature).time(rounds);
    const double alone = rounds_per_second(server.address, 1, rounds);
    const double together = rounds_per_second(server.address, kClients, rounds);
    table.add({name, whole(remote_greedy), whole(remote_greedy - greedy), whole(remote_sampled),
               whole(remote_sampled - sampled), whole(alone), whole(together), fmt::format("{:.1f}", together / alone),
               whole(round_beside_prompts(server.address, rounds))});
  }
  // Shows how far the machine has drifted.
  table.add({"local again", whole(Target(local, rounds, 0).time(rounds))});
  fmt::print("{}, UCX {}\n{}", local.platform().ranks[0].device, ucp_get_version_string(), table.text());
}

}  // namespace
}  // namespace dspark::test

int main(int argc, char** argv) {
  const int64_t rounds = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 200;
  if (argc < 2 || rounds < 1 || rounds > 400) {
    fmt::print(stderr, "usage: dspark_service_bench DRAFTER_FOLDER [ROUNDS, 1 to 400]\n");
    return 2;
  }
  dspark::test::measure(argv[1], static_cast<int>(rounds));
}
