#include "commands/reports/sweep_csv.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "base/mapped_file.h"

namespace dspark {
namespace {

constexpr std::array kSettings{"name", "drafter", "tokens", "window", "weights", "kv_cache", "schedule", "max_batch"};
constexpr std::array kFigures{"requests", "rounds", "round_ms", "tokens_per_second", "memory_bytes"};

/// With a byte-order mark, without which Excel reads another encoding.
std::string header() {
  return fmt::format("\uFEFF{},group,{},acceptance_length,low,high,difference,difference_low,difference_high\r\n",
                     fmt::join(kSettings, ","), fmt::join(kFigures, ","));
}

std::string cell_of(const ResultJson& value) {
  if (!value.is_string()) return value.is_null() ? "" : to_text(value);
  const auto& text = value.get_ref<const std::string&>();
  // A spreadsheet would run these as formulas, even in quotes.
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string row_of(const ResultJson& point, const ResultJson& group, ResultJson figures) {
  std::vector<std::string> cells(kSettings.size());
  std::ranges::transform(kSettings, cells.begin(), [&](const char* key) { return cell_of(point.at(key)); });
  cells.push_back(cell_of(group));
  for (const char* key : kFigures) cells.push_back(cell_of(figures[key]));
  for (const auto& [mean, interval] :
       {std::pair("acceptance_length", "acceptance_interval"), {"difference", "difference_interval"}}) {
    cells.push_back(cell_of(figures[mean]));
    for (const int end : {0, 1}) cells.push_back(cell_of(figures[interval][end]));
  }
  return fmt::format("{}\r\n", fmt::join(cells, ","));
}

}  // namespace

std::string sweep_csv(const ResultJson& sweep) {
  std::string text = header();
  for (const ResultJson& point : sweep.at("points")) {
    text += row_of(point, nullptr, point);
    for (const auto& [name, figures] : point.at("groups").items()) text += row_of(point, name, figures);
  }
  return text;
}

bool is_sweep_csv(const std::filesystem::path& file) {
  return is_regular_file(file) && MappedFile(file).text().starts_with(header());
}

}  // namespace dspark
