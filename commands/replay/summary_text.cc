#include "commands/replay/summary_text.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "commands/reports/figure_text.h"
#include "commands/reports/low_acceptance.h"
#include "commands/reports/text_table.h"

namespace dspark {
namespace {

std::vector<std::string> row_of(const std::string& name, const ResultJson& figures) {
  return {name,
          to_text(figures.at("requests")),
          to_text(figures.at("rounds")),
          fmt::format("{:.3f}", figures.at("acceptance_length").get<double>()),
          interval_text(figures.at("acceptance_interval")),
          fmt::format("{:.2f}", fmt::join(figures.at("acceptance_by_position").get<std::vector<double>>(), " "))};
}

std::string acceptance_table(const ResultJson& summary) {
  constexpr size_t kMaxGroupsShown = 20;
  TextTable table({"group", "requests", "rounds", "acceptance length", "95% interval", "accepted, by draft position"});
  table.add(row_of("(all)", summary));
  const ResultJson& groups = summary.at("acceptance_by_group");
  if (groups.size() > kMaxGroupsShown)
    return table.text() + fmt::format("summary.json has {} groups.\n", groups.size());
  for (const auto& [name, figures] : groups.items()) table.add(row_of(name, figures));
  return table.text();
}

}  // namespace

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
  return text + low_acceptance_text(low_acceptance_causes(summary));
}

}  // namespace dspark
