#include "commands/reports/acceptance_table.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "commands/reports/figure_text.h"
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

}  // namespace

std::string acceptance_table(const ResultJson& summary) {
  constexpr size_t kMaxGroupsShown = 20;
  TextTable table({"group", "requests", "rounds", "acceptance length", "95% interval", "accepted, by draft position"});
  table.add(row_of("(all)", summary));
  const ResultJson& groups = summary.at("acceptance_by_group");
  if (groups.size() > kMaxGroupsShown)
    return table.text() + fmt::format("summary.json has {} groups.\n", groups.size());
  for (const auto& [name, figures] : groups.items()) {
    if (figures.at("rounds") > 0) table.add(row_of(name, figures));
  }
  return table.text();
}

}  // namespace dspark
