#include "commands/reports/sweep_table.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "commands/reports/figure_text.h"
#include "commands/reports/low_acceptance.h"
#include "commands/reports/throughput.h"

namespace dspark {
namespace {

bool any_point_has(const ResultJson& sweep, const char* key) {
  return std::ranges::any_of(sweep.at("points"),
                             [&](const ResultJson& point) { return !point.value(key, ResultJson()).is_null(); });
}

bool is_swept(const ResultJson& sweep, const char* list) {
  return !sweep.value(ResultJson::json_pointer("/experiment/sweep") / list, ResultJson()).empty();
}

/// Null is less than any number.
const ResultJson& highest_point(const ResultJson& sweep, const char* key) {
  const auto& points = sweep.at("points").get_ref<const ResultJson::array_t&>();
  return *std::ranges::max_element(points, std::less(), [&](const ResultJson& point) { return point.at(key); });
}

/// Better acceptance drains a batch sooner, which lowers its mean. So within one limit, speed-ups are compared.
const ResultJson& fastest_as_projected(const ResultJson& sweep) {
  const ResultJson* fastest = &highest_point(sweep, "projected_tokens_per_second");
  for (const ResultJson& point : sweep.at("points")) {
    const bool is_faster = point.at("projected_speedup") > fastest->at("projected_speedup");
    if (is_faster && point.at("max_batch") == fastest->at("max_batch")) fastest = &point;
  }
  return *fastest;
}

}  // namespace

TextTable sweep_table(const ResultJson& sweep) {
  const bool measured = any_point_has(sweep, "tokens_per_second");
  const bool projected = any_point_has(sweep, "projected_tokens_per_second");
  const bool compared = any_point_has(sweep, "difference");
  std::vector<std::string> axes;
  for (const SweepAxis& axis : kSweepAxes) {
    if (axis.is_always_shown || is_swept(sweep, axis.list)) axes.emplace_back(axis.key);
  }
  std::vector<std::string> header = axes;
  header.insert(header.end(), {"batch (mean)", "acceptance", "95% interval"});
  if (compared) header.emplace_back("against the first");
  header.insert(header.end(), {"round ms", "memory"});
  const bool scheduled = std::ranges::any_of(sweep.at("points"), is_scheduled);
  if (scheduled) header.emplace_back("schedule");
  if (measured) header.emplace_back("tokens/s");
  if (projected) header.insert(header.end(), {"projected tokens/s", "projected vs plain"});

  TextTable table(header);
  for (const ResultJson& point : sweep.at("points")) {
    std::vector<std::string> row;
    row.reserve(header.size());
    for (const std::string& key : axes) row.push_back(value_text(point.at(key)));
    row.insert(row.end(),
               {fmt::format("{} ({})", value_text(point.at("max_batch")), fixed_text(point.at("mean_batch"), 1)),
                fixed_text(point.at("acceptance_length"), 3), interval_text(point.at("acceptance_interval"))});
    if (compared) row.push_back(difference_text(point));
    row.insert(row.end(), {fixed_text(point.at("round_ms"), 3), bytes_text(point.at("memory_bytes"))});
    if (scheduled) row.push_back(value_text(point.at("schedule")));
    if (measured) row.push_back(fixed_text(point.at("tokens_per_second"), 1));
    if (projected) {
      row.push_back(fixed_text(point.at("projected_tokens_per_second"), 1));
      row.push_back(fixed_text(point.at("projected_speedup"), 2));
    }
    table.add(row);
  }
  return table;
}

TextTable sweep_group_table(const ResultJson& sweep) {
  std::map<std::string, std::vector<std::vector<std::string>>> rows;
  for (const ResultJson& point : sweep.at("points")) {
    const ResultJson groups = point.value("groups", ResultJson::object());
    for (const auto& [name, figures] : groups.items()) {
      if (figures.at("rounds") == 0) continue;
      rows[name].push_back({name, value_text(point.at("name")), value_text(figures.at("requests")),
                            fixed_text(figures.at("acceptance_length"), 3), difference_text(figures)});
    }
  }
  TextTable table({"group", "point", "requests", "acceptance", "against the first"});
  for (const auto& [name, of_group] : rows) {
    for (const std::vector<std::string>& row : of_group) table.add(row);
  }
  return table;
}

std::vector<std::string> sweep_notes(const ResultJson& sweep) {
  std::vector<std::string> notes;
  if (sweep.contains("note")) notes.push_back(sweep.at("note"));
  if (any_point_has(sweep, "difference")) {
    notes.emplace_back(
        "A difference pairs each request with itself in the first point, so its interval is the one to judge by.");
  }
  if (any_point_has(sweep, "skipped")) {
    const int64_t skipped = highest_point(sweep, "skipped").at("skipped");
    if (skipped > 0)
      notes.push_back(fmt::format("Captures skipped as bad: {}. Each point's summary names them.", skipped));
  }
  if (any_point_has(sweep, "tokens_per_second")) {
    notes.push_back(
        fmt::format("Fastest as measured: {}.", value_text(highest_point(sweep, "tokens_per_second").at("name"))));
  }
  if (!any_point_has(sweep, "projected_tokens_per_second")) return notes;

  const ResultJson& keys = sweep.at("experiment").at("sweep");
  notes.push_back(fmt::format("Projections take the target's step to be {} ms, and {} ms more for each further row.",
                              keys.at("target_step_ms").get<double>(), keys.at("target_row_ms").get<double>()));
  notes.push_back(highest_point(sweep, "projected_speedup").at("projected_speedup") > 1
                      ? fmt::format("Fastest as projected: {}.", value_text(fastest_as_projected(sweep).at("name")))
                      : "No point is projected to beat plain decoding.");
  return notes;
}

std::string sweep_text(const ResultJson& sweep) {
  constexpr size_t kMostGroupRows = 60;
  std::string text = sweep_table(sweep).text();
  if (const TextTable groups = sweep_group_table(sweep); groups.rows().size() > 1) {
    text += '\n' + (groups.rows().size() > kMostGroupRows ? "sweep.csv has the groups.\n" : groups.text());
  }
  if (const std::vector<std::string> notes = sweep_notes(sweep); !notes.empty()) {
    text += fmt::format("\n{}\n", fmt::join(notes, "\n"));
  }
  return text + low_acceptance_text(sweep.at("low_acceptance_causes"));
}

}  // namespace dspark
