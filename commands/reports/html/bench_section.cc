#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include "commands/reports/figure_text.h"
#include "commands/reports/html/page.h"

namespace dspark {
namespace {

Bar against_floor(std::string label, double ms, double floor_ms) {
  return {.label = std::move(label),
          .value = ms,
          .text = fmt::format("{:.3f} ms, {:.2f} × floor", ms, ms / floor_ms),
          .mark = floor_ms};
}

std::string shape_of(const ResultJson& row) {
  return fmt::format("batch {}, context {}", value_text(row.at("batch")), value_text(row.at("context")));
}

Html rounds(const ResultJson& rows) {
  std::vector<Bar> bars;
  for (const ResultJson& row : rows) {
    bars.push_back(against_floor(shape_of(row), row.at("step_ms"), row.at("floor_ms")));
  }
  return bar_card("Latency against the floor",
                  "A round's median time. The orange mark is the floor, which follows from the rates above.", bars);
}

Html prefill(const ResultJson& times) {
  if (times.is_null()) return {};
  const Bar bar = against_floor(value_text(times.at("tokens")) + " tokens", times.at("ms"), times.at("floor_ms"));
  return bar_card("Prefill against the floor", "The time to take in a prompt.", {&bar, 1});
}

/// A verifying pass and a chunk of a prompt are too far apart for one scale, so each row count gets a card.
Html kda_layer(const ResultJson& variants) {
  std::map<int, std::vector<Bar>> by_rows;
  for (const ResultJson& variant : variants) {
    by_rows[variant.at("rows")].push_back(against_floor(
        fmt::format("{}, {} gate{}", value_text(variant.at("form")), value_text(variant.at("forget_gate")),
                    variant.at("overlap_gates") == true ? ", overlapped" : ""),
        variant.at("us").get<double>() / 1e3, variant.at("floor_us").get<double>() / 1e3));
  }
  Html cards;
  for (const auto& [rows, bars] : by_rows) {
    cards += bar_card(fmt::format("A KDA layer at {} rows", rows), "Each variant against its floor.", bars);
  }
  return cards;
}

Bar against_unfused(std::string label, double us, double unfused_us) {
  return {.label = std::move(label),
          .value = us,
          .text = fmt::format("{:.1f} µs, unfused {:.1f}", us, unfused_us),
          .mark = unfused_us};
}

Html fusions(const ResultJson& rows) {
  std::vector<Bar> bars;
  for (const ResultJson& row : rows) {
    bars.push_back(
        against_unfused(fmt::format("{}, {} rows", value_text(row.at("operation")), value_text(row.at("rows"))),
                        row.at("fused_us"), row.at("plain_us")));
  }
  return bar_card("Fused kernels", "The orange mark is the same work as separate operations.", bars);
}

Html reductions(const ResultJson& rows) {
  std::vector<Bar> bars;
  for (const ResultJson& row : rows) {
    bars.push_back(
        against_unfused(fmt::format("{}, {} {}, {} rows", value_text(row.at("transport")), value_text(row.at("ranks")),
                                    row.at("streams") == true ? "streams" : "ranks", value_text(row.at("rows"))),
                        row.at("fused_us"), row.at("unfused_us")));
  }
  return bar_card("Reductions", "Fused with the norm. The orange mark is the unfused form.", bars);
}

Html profile(const ResultJson& row) {
  if (!row.contains("profile")) return {};
  std::vector<Bar> bars;
  for (const ResultJson& operation : row.at("profile")) {
    const double us = 1e3 * operation.at("ms").get<double>();
    bars.push_back({operation.at("operation"), std::max(us, 0.0), fmt::format("{:.1f} µs", us)});
  }
  return bar_card(
      "Operations at " + shape_of(row),
      "The time of all their calls in one round, as differences between timings. Overlap or a busy machine can take "
      "one below zero.",
      bars);
}

/// What was timed, where that is less than, or other than, the whole model in bf16.
Html caveats(const ResultJson& experiment) {
  const ResultJson& bench = experiment.at("bench");
  const ResultJson& drafter = experiment.at("drafter");
  Html notes;
  if (bench.at("one_rank_of") > 1) {
    notes += Html::of("<p>One rank's share of {}, without communication.</p>", value_text(bench.at("one_rank_of")));
  }
  if (bench.at("model") == "target") {
    if (bench.at("layers").is_number())
      notes += Html::of("<p>Only the first {} layers.</p>", value_text(bench.at("layers")));
  } else if (drafter.at("weights") != "bf16" || drafter.at("kv_cache") != "bf16") {
    notes += Html::of("<p>Weights in {} and the cache in {}; floors are those of bf16.</p>",
                      value_text(drafter.at("weights")), value_text(drafter.at("kv_cache")));
  }
  return notes;
}

}  // namespace

Section bench_section(const ResultJson& bench) {
  const ResultJson& experiment = bench.at("experiment");
  Section section{
      .title = "Bench of the " + value_text(experiment.at("bench").at("model")),
      .notices = caveats(experiment),
      .tiles = tile("Read rate", fixed_text(bench.at("read_gb_s"), 0) + " GB/s", "measured in this run") +
               tile("Matrix rate", fmt::format("{:.3g} TFLOP/s", bench.at("tflop_s").get<double>()), "in bf16"),
      .cards = rounds(bench.at("rows")) + prefill(bench.at("prefill")) +
               kda_layer(bench.value("kda_layer", ResultJson())) + reductions(bench.at("collectives")) +
               fusions(bench.value("fusions", ResultJson()))};
  if (const ResultJson bytes = allocated_bytes(bench.at("memory")); bytes > 0) {
    section.tiles += tile("Memory", bytes_text(bytes), "on rank 0");
  }
  for (const ResultJson& row : bench.at("rows")) section.cards += profile(row);
  return section;
}

}  // namespace dspark
