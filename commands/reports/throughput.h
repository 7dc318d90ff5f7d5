#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "commands/experiment/result_json.h"
#include "commands/reports/text_table.h"

namespace dspark {

/// A list of the sweep that chooses a drafter, or how it is run.
struct SweepAxis {
  const char* list;
  /// Its value's key in a point.
  const char* key;
  /// Whether the table has its column even if the list is empty.
  bool is_always_shown;
};

/// In the order of the table's first columns, and of the parts of a curve's name.
inline constexpr auto kSweepAxes = std::to_array<SweepAxis>({{"drafters", "drafter", false},
                                                             {"window", "window", false},
                                                             {"tokens", "tokens", true},
                                                             {"weights", "weights", true},
                                                             {"kv_cache", "kv_cache", true}});

/// One way of decoding, with its tokens per second by batch size.
struct Curve {
  std::string name;
  std::map<int, double> values;
};

using Throughput = std::vector<Curve>;

/// Whether a point in sweep.json ran the confidence schedule.
bool is_scheduled(const ResultJson& point);

/// Empty unless a replay simulated the schedule.
Throughput simulated_throughput(const ResultJson& summary);
/// Empty unless the sweep generated at several batch sizes.
Throughput measured_throughput(const ResultJson& sweep);

/// Every curve must have the batches of the first.
TextTable throughput_table(const Throughput& curves);

}  // namespace dspark
