#include "commands/experiment/result_json.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <charconv>

namespace dspark {

ResultJson to_json(const Platform& platform) {
  ResultJson hardware = ResultJson::array();
  for (const Placement& rank : platform.ranks) {
    hardware.push_back({{"rank", hardware.size()}, {"host", rank.host}, {"device", rank.device}});
    if (!rank.gpu_uuid.empty()) hardware.back()["gpu_uuid"] = rank.gpu_uuid;
  }
  return {{"ranks", platform.ranks.size()},
          {"device", name_of(platform.device)},
          {"transport", name_of(platform.transport)},
          {"hardware", hardware},
          {"versions", platform.versions},
          {"warnings", platform.warnings}};
}

ResultJson planned_bytes(const MemoryUse& memory) {
  return {{"weights_bytes", memory.weights}, {"cache_bytes", memory.cache}, {"workspace_bytes", memory.workspace}};
}

ResultJson to_json(const MemoryUse& memory) {
  ResultJson json = planned_bytes(memory);
  json["measured_bytes"] = memory.measured;
  return json;
}

ResultJson to_json(Range range) { return ResultJson::array({range.begin, range.end}); }

double as_printed(float value) {
  const std::string digits = fmt::to_string(value);
  double wide = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), wide);
  return wide;
}

ResultJson as_printed(std::span<const float> values) {
  ResultJson list = ResultJson::array();
  for (const float value : values) list.push_back(as_printed(value));
  return list;
}

std::string to_text(const ResultJson& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, ResultJson::error_handler_t::replace);
}

}  // namespace dspark
