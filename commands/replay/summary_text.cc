#include "commands/replay/summary_text.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "commands/reports/acceptance_table.h"
#include "commands/reports/low_acceptance.h"
#include "commands/reports/throughput.h"

namespace dspark {

std::string summary_text(const ResultJson& summary) {
  std::string text;
  if (summary.at("rounds") > 0) text = acceptance_table(summary) + '\n' + summary.at("note").get<std::string>() + '\n';
  if (summary.at("too_short") > 0) {
    text += fmt::format("Too short for a round after the prompt: {} of {} captures, such as {}.\n",
                        to_text(summary.at("too_short")), to_text(summary.at("captures")),
                        to_text(summary.at("too_short_names").at(0)));
    if (summary.at("rounds") == 0) text += "vLLM captures only the prompt, unless include_output_tokens is set.\n";
  }
  if (summary.at("skipped") > 0) {
    text += fmt::format("Skipped as bad: {} of {} captures, such as {}.\n", to_text(summary.at("skipped")),
                        to_text(summary.at("captures")), to_text(summary.at("skipped_captures").at(0).at("name")));
  }
  if (const ResultJson& latency = summary.at("latency_ms"); !latency.is_null()) {
    const auto figure = [&](const char* key) { return latency.at(key).get<double>(); };
    text += fmt::format("Step time: median {:.3f} ms, p90 {:.3f}, p99 {:.3f}, at a mean batch of {:.1f} ",
                        figure("p50"), figure("p90"), figure("p99"), figure("mean_batch"));
    text += fmt::format("(device {}, ranks {}, transport {}).\n", summary.at("device").get<std::string>(),
                        to_text(summary.at("ranks")), summary.at("transport").get<std::string>());
  }
  if (const Throughput simulated = simulated_throughput(summary); !simulated.empty()) {
    text += "\nSimulated tokens per second, while decoding:\n" + throughput_table(simulated).text();
  }
  return text + low_acceptance_text(low_acceptance_causes(summary));
}

}  // namespace dspark
