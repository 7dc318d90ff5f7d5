#include <nlohmann/json.hpp>

#include "commands/bench/report.h"

namespace dspark {
namespace {

void add_profile(const std::vector<OperationTime>& profile, ResultJson& row) {
  for (const OperationTime& op : profile) {
    row["profile"].push_back({{"operation", op.name},
                              {"calls", op.calls},
                              {"ms", op.ms},
                              {"bytes", op.cost.bytes},
                              {"flops", op.cost.flops}});
  }
}

ResultJson to_json(const KdaTime& time) {
  ResultJson row{{"rows", time.rows},
                 {"form", name_of(time.form)},
                 {"forget_gate", name_of(time.forget_gate)},
                 {"overlap_gates", time.overlap_gates},
                 {"us", time.us},
                 {"bytes", time.bytes},
                 {"floor_us", time.floor_us}};
  add_profile(time.profile, row);
  return row;
}

ResultJson to_json(const BenchReport::Round& round, const BenchReport& report, const Experiment& experiment) {
  const bool of_target = experiment.bench.model == BenchedModel::kTarget;
  ResultJson row{{"batch", round.load.batch},
                 {"context", round.load.context},
                 {"weights", of_target ? name_of(experiment.target.weights) : name_of(experiment.drafter.weights)},
                 {"kv_cache", name_of(of_target ? CacheFormat::kBf16 : experiment.drafter.kv_cache)},
                 {"ranks", report.platform.ranks.size()},
                 {"one_rank_of", report.one_rank_of},
                 {"repeats", round.times.repeats},
                 {"step_ms", round.times.step_ms},
                 {"p99_ms", round.times.p99_ms},
                 {"call_ms", round.times.call_ms},
                 {"floor_ms", round.floor_ms}};
  if (round.plain_step_ms) row["plain_step_ms"] = *round.plain_step_ms;
  if (const auto& certification = round.times.certification) {
    row["rescored_rows"] = certification->rescored_rows;
    row["worst_step_ms"] = certification->worst_step_ms;
  }
  add_profile(round.times.profile, row);
  return row;
}

ResultJson to_json(const CollectiveTimes& times) {
  return {{"transport", name_of(times.transport)},
          {"ranks", times.ranks},
          {"streams", times.streams},
          {"rows", times.rows},
          {"width", times.width},
          {"fused_us", times.fused_us},
          {"unfused_us", times.unfused_us}};
}

}  // namespace

ResultJson to_json(const BenchReport& report, const Experiment& experiment) {
  ResultJson json{{"format_version", kResultFormatVersion}};
  json.update(to_json(report.platform));
  json["read_gb_s"] = report.ceilings.bytes_per_ms / 1e6;
  json["tflop_s"] = report.ceilings.flops_per_ms / 1e9;
  json["rows"] = ResultJson::array();
  for (const BenchReport::Round& round : report.rounds) json["rows"].push_back(to_json(round, report, experiment));
  json["prefill"] = nullptr;
  if (const auto& prefill = report.prefill) {
    json["prefill"] = {{"tokens", prefill->tokens}, {"ms", prefill->ms}, {"floor_ms", prefill->floor_ms}};
  }
  json["collectives"] = ResultJson::array();
  for (const CollectiveTimes& times : report.collectives) json["collectives"].push_back(to_json(times));
  for (const auto& [name, rows, fused_us, plain_us] : report.fusions) {
    json["fusions"].push_back({{"operation", name}, {"rows", rows}, {"fused_us", fused_us}, {"plain_us", plain_us}});
  }
  for (const KdaTime& time : report.kda_layer) json["kda_layer"].push_back(to_json(time));
  json["memory"] = to_json(report.memory);
  json["experiment"] = to_json(experiment);
  return json;
}

}  // namespace dspark
