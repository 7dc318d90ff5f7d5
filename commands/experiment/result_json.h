#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>

#include "base/integers.h"
#include "collectives/platform.h"
#include "runtime/engine/memory_use.h"

namespace dspark {

/// Result files keep their keys in the order in which they were written.
using ResultJson = nlohmann::ordered_json;

/// The `format_version` of every result file.
inline constexpr int kResultFormatVersion = 1;

/// `ranks` (their number), `device`, `transport`, `hardware` (one entry per rank), `versions` and `warnings`: the keys
/// that all result files share.
ResultJson to_json(const Platform& platform);
ResultJson to_json(const MemoryUse& memory);
/// The same without `measured_bytes`, which only a run has.
ResultJson planned_bytes(const MemoryUse& memory);
/// [begin, end]
ResultJson to_json(Range range);

/// The double that prints as `value` does: 0.7, not 0.699999988079071.
double as_printed(float value);
ResultJson as_printed(std::span<const float> values);

/// On one line, or indented. Bytes that are not UTF-8, as a path may hold, become U+FFFD.
std::string to_text(const ResultJson& json, int indent = -1);

}  // namespace dspark
