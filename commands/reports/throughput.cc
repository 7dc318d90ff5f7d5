#include "commands/reports/throughput.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "commands/reports/figure_text.h"

namespace dspark {
namespace {

constexpr const char* kPlain = "plain decoding";
constexpr const char* kAllDrafts = "all drafts";
constexpr const char* kScheduled = "the schedule";

void add(Throughput& curves, const std::string& name, const ResultJson& batch, const ResultJson& value) {
  if (value.is_null()) return;
  const auto found = std::ranges::find(curves, name, &Curve::name);
  (found != curves.end() ? *found : curves.emplace_back(Curve{name}))
      .values.emplace(batch.get<int>(), value.get<double>());
}

}  // namespace

bool is_scheduled(const ResultJson& point) { return point.value("schedule", "all") != "all"; }

Throughput simulated_throughput(const ResultJson& summary) {
  Throughput curves;
  for (const ResultJson& row : summary.value("simulation", ResultJson::array())) {
    add(curves, kPlain, row.at("batch"), row.at("plain"));
    add(curves, kAllDrafts, row.at("batch"), row.at("all"));
    add(curves, kScheduled, row.at("batch"), row.at("confidence"));
  }
  return curves;
}

Throughput measured_throughput(const ResultJson& sweep) {
  const ResultJson& lists = sweep.at("experiment").at("sweep");
  if (lists.at("max_batch").size() < 2) return {};
  Throughput curves;
  for (const ResultJson& point : sweep.at("points")) {
    std::string name = is_scheduled(point) ? kScheduled : kAllDrafts;
    for (const SweepAxis& axis : kSweepAxes) {
      const auto drafts = [](const ResultJson& value) { return value != 0; };
      if (std::ranges::count_if(lists.value(axis.list, ResultJson()), drafts) > 1) {
        name += fmt::format(", {} {}", axis.key, value_text(point.at(axis.key)));
      }
    }
    add(curves, kPlain, point.at("max_batch"), point.value("plain_tokens_per_second", ResultJson()));
    add(curves, point.at("tokens") == 0 ? kPlain : name, point.at("max_batch"), point.at("tokens_per_second"));
  }
  return curves;
}

TextTable throughput_table(const Throughput& curves) {
  std::vector<std::string> header{"batch"};
  for (const Curve& curve : curves) header.push_back(curve.name);
  TextTable table(header);
  for (const auto& [batch, first] : curves.front().values) {
    std::vector row{std::to_string(batch)};
    for (const Curve& curve : curves) row.push_back(fixed_text(curve.values.at(batch), 1));
    table.add(row);
  }
  return table;
}

}  // namespace dspark
