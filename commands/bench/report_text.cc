#include <nlohmann/json.hpp>

#include "commands/bench/report.h"
#include "commands/reports/figure_text.h"
#include "commands/reports/text_table.h"

namespace dspark {
namespace {

std::string rounds_text(const std::vector<BenchReport::Round>& rounds) {
  TextTable table({"batch", "context", "step ms", "p99 ms", "call ms", "floor ms", "step / floor"});
  for (const auto& [load, times, floor, plain] : rounds) {
    table.add({std::to_string(load.batch), std::to_string(load.context), fixed_text(times.step_ms, 3),
               fixed_text(times.p99_ms, 3), fixed_text(times.call_ms, 3), fixed_text(floor, 3),
               fixed_text(times.step_ms / floor, 3)});
  }
  return table.text();
}

std::string option_text(const std::vector<BenchReport::Round>& rounds, const DrafterOptions& options) {
  std::vector<std::string> header{"batch", "context", "with ms", "without ms", "with / without"};
  if (options.certified_argmax) header.insert(header.end(), {"rows rescored", "worst ms"});
  TextTable table(header);
  for (const auto& [load, times, floor, plain] : rounds) {
    const double without = plain.value_or(0);
    std::vector row{std::to_string(load.batch), std::to_string(load.context), fixed_text(times.step_ms, 3),
                    fixed_text(without, 3), fixed_text(times.step_ms / without, 3)};
    if (const auto& done = times.certification)
      row.insert(row.end(), {fixed_text(done->rescored_rows, 1), fixed_text(done->worst_step_ms, 3)});
    row.resize(header.size());
    table.add(row);
  }
  return fmt::format("{}:\n{}", options.certified_argmax ? "The certified argmax" : "Batch invariance", table.text());
}

std::string fusions_text(const std::vector<FusionTimes>& fusions) {
  TextTable table({"fusion", "rows", "fused us", "plain us"});
  for (const auto& [name, rows, fused, plain] : fusions)
    table.add({name, std::to_string(rows), fixed_text(fused, 2), fixed_text(plain, 2)});
  return table.text();
}

std::string profile_text(const std::vector<OperationTime>& profile) {
  TextTable table({"operation", "calls", "us", "MB", "GB/s", "TFLOP/s"});
  for (const OperationTime& op : profile) {
    // An operation that hides behind its neighbours can measure as nothing, or less.
    const auto rate = [&](double amount, double unit) {
      return amount > 0 && op.ms > 0 ? fixed_text(amount / op.ms / unit, 0) : "";
    };
    table.add({op.name, std::to_string(op.calls), fixed_text(1e3 * op.ms, 1), fixed_text(op.cost.bytes / 1e6, 1),
               rate(op.cost.bytes, 1e6), rate(op.cost.flops, 1e9)});
  }
  return table.text();
}

std::string kda_text(const std::vector<KdaTime>& times) {
  TextTable table({"KDA layer", "rows", "forget gate", "overlap", "us", "MB", "floor us", "us / floor"});
  std::string profiles;
  for (const KdaTime& time : times) {
    table.add({std::string(name_of(time.form)), std::to_string(time.rows), std::string(name_of(time.forget_gate)),
               time.overlap_gates ? "yes" : "no", fixed_text(time.us, 1), fixed_text(time.bytes / 1e6, 1),
               fixed_text(time.floor_us, 1), fixed_text(time.us / time.floor_us, 3)});
    if (time.profile.empty()) continue;
    profiles +=
        fmt::format("\nKDA layers, {}, {} rows:\n{}", name_of(time.form), time.rows, profile_text(time.profile));
  }
  return table.text() + profiles;
}

std::string collectives_text(const std::vector<CollectiveTimes>& collectives) {
  TextTable table({"reduction", "ranks", "rows", "fused us", "unfused us"});
  for (const CollectiveTimes& times : collectives) {
    table.add({fmt::format("{}{}", name_of(times.transport), times.streams ? ", as streams of one GPU" : ""),
               std::to_string(times.ranks), std::to_string(times.rows), fixed_text(times.fused_us, 2),
               fixed_text(times.unfused_us, 2)});
  }
  return table.text();
}

}  // namespace

std::string to_text(const BenchReport& report, const DrafterOptions& options) {
  const Platform& platform = report.platform;
  std::string text = fmt::format("{} x {}: reads {:.0f} GB/s and multiplies at {:.4g} TFLOP/s\n", platform.ranks.size(),
                                 platform.ranks.front().device, report.ceilings.bytes_per_ms / 1e6,
                                 report.ceilings.flops_per_ms / 1e9);
  if (report.one_rank_of > 1)
    text += fmt::format("One rank's share of {}, without communication\n", report.one_rank_of);
  if (options.weights != WeightFormat::kBf16 || options.kv_cache != CacheFormat::kBf16) {
    text += fmt::format("Weights in {} and the cache in {}; floors are those of bf16\n", name_of(options.weights),
                        name_of(options.kv_cache));
  }
  if (!report.rounds.empty()) {
    text += fmt::format("\n{}", rounds_text(report.rounds));
    if (report.rounds.front().plain_step_ms) text += fmt::format("\n{}", option_text(report.rounds, options));
  }
  for (const BenchReport::Round& round : report.rounds) {
    if (round.times.profile.empty()) continue;
    text += fmt::format("\nBatch {}, context {}:\n{}", round.load.batch, round.load.context,
                        profile_text(round.times.profile));
  }
  if (const auto& prefill = report.prefill) {
    text += fmt::format("\nPrefill of {} tokens: {:.3f} ms, {:.0f}% of the speed that the floor allows\n",
                        prefill->tokens, prefill->ms, 100 * prefill->floor_ms / prefill->ms);
  }
  if (!report.kda_layer.empty()) text += fmt::format("\n{}", kda_text(report.kda_layer));
  if (!report.fusions.empty()) text += fmt::format("\n{}", fusions_text(report.fusions));
  if (!report.collectives.empty()) text += fmt::format("\n{}", collectives_text(report.collectives));
  return text;
}

}  // namespace dspark
