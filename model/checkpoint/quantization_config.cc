#include "model/checkpoint/quantization_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <initializer_list>

#include "base/json.h"
#include "model/checkpoint/config_checks.h"

namespace dspark {
namespace {

/// A missing key stands for the first choice.
std::string choice(const JsonValue& value, std::initializer_list<const char*> choices) {
  std::string text = value.text_or(*choices.begin());
  if (std::ranges::find(choices, text) == choices.end()) {
    value.reject(fmt::format(R"(dspark reads only "{}")", fmt::join(choices, R"(" and ")")));
  }
  return text;
}

void refuse_unless_empty(const JsonValue& section) {
  if (section.present() && !section.keys().empty()) section.reject(kUnimplemented);
}

void check_block_fp8(const JsonValue& json) {
  const JsonValue block = json["weight_block_size"];
  if (!block.present() || block.integers(0) != std::vector<int64_t>{128, 128}) {
    block.reject("dspark reads FP8 only with a scale for each block of [128, 128]");
  }
  choice(json["fmt"], {"e4m3"});
  choice(json["activation_scheme"], {"dynamic"});
  choice(json["scale_fmt"], {"float", "ue8m0"});
}

void check_mxfp4(const JsonValue& json) {
  constexpr const char* kFormat = "mxfp4-pack-quantized";
  choice(json["format"], {kFormat});
  refuse_unless_empty(json["transform_config"]);
  const JsonValue groups = json["config_groups"];
  if (!groups.present()) return;
  for (const std::string& group : groups.keys()) {
    choice(groups[group]["format"], {kFormat});
    choice(groups[group]["weights"]["type"], {"float"});
  }
}

int read_int4_group_size(const JsonValue& json) {
  if (json["bits"].integer(0) != 4) json["bits"].reject("dspark reads only 4-bit AWQ and GPTQ");
  const auto size = static_cast<int>(json["group_size"].integer(-1, 1 << 30));
  if (size == 0) json["group_size"].reject("must be positive, or -1 for whole rows");
  return size;
}

QuantizationConfig read_awq(const JsonValue& json) {
  choice(json["version"].or_else(json["format"]), {"gemm", "GEMM"});
  if (!json["zero_point"].boolean_or(true)) json["zero_point"].reject("dspark reads AWQ only with zero points");
  return {.method = QuantMethod::kAwq, .group_size = read_int4_group_size(json)};
}

QuantizationConfig read_gptq(const JsonValue& json) {
  refuse_unless_empty(json["dynamic"]);
  if (const JsonValue marlin = json["is_marlin_format"]; marlin.boolean_or(false)) {
    marlin.reject("dspark does not read Marlin's layout");
  }
  return {.method = QuantMethod::kGptq,
          .group_size = read_int4_group_size(json),
          .zeros_less_one = choice(json["checkpoint_format"].or_else(json["format"]), {"gptq", "gptq_v2"}) == "gptq",
          .shuffled_groups = json["desc_act"].boolean_or(false)};
}

}  // namespace

QuantizationConfig read_quantization_config(const JsonValue& config) {
  const JsonValue json = config["quantization_config"].or_else(config["text_config"]["quantization_config"]);
  if (!json.present()) return {};
  const QuantMethod method = from_name<QuantMethod>(json["quant_method"].text()).value_or(QuantMethod::kNone);
  switch (method) {
    case QuantMethod::kBlockFp8:
      check_block_fp8(json);
      return {method};
    case QuantMethod::kMxfp4:
      check_mxfp4(json);
      return {method};
    case QuantMethod::kAwq:
      return read_awq(json);
    case QuantMethod::kGptq:
      return read_gptq(json);
    case QuantMethod::kNone:
      break;
  }
  json["quant_method"].reject(R"(dspark reads only "fp8", "awq", "gptq", and MXFP4 from "compressed-tensors")");
}

}  // namespace dspark
