#include "model/checkpoint/quantization_config.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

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

CompressedScheme read_scheme(const JsonValue& weights) {
  constexpr int kMaxBlock = 1 << 24;
  CompressedScheme scheme{.packed_integers = choice(weights["type"], {"int", "float"}) == "int",
                          .bits = static_cast<int>(weights["num_bits"].integer(1, 32)),
                          .symmetric = weights["symmetric"].boolean_or(true)};
  if (scheme.bits != 8 && !(scheme.packed_integers && scheme.bits == 4)) {
    weights["num_bits"].reject("dspark reads integers of 4 or 8 bits, and floats of 8");
  }
  if (!scheme.packed_integers && !scheme.symmetric) weights["symmetric"].reject("FP8 has no zero points");
  if (const JsonValue order = weights["actorder"]; order.raw() != false) choice(order, {"weight", "static"});

  const std::string strategy = choice(weights["strategy"], {"tensor", "channel", "group", "block"});
  if (strategy == "channel" || strategy == "group") scheme.block_rows = 1;
  if (strategy == "group") scheme.block_columns = static_cast<int>(weights["group_size"].integer(1, kMaxBlock));
  if (strategy == "block") {
    const std::vector<int64_t> block = weights["block_structure"].integers(1, kMaxBlock);
    if (block.size() != 2) weights["block_structure"].reject("must be [outputs, inputs]");
    scheme.block_rows = static_cast<int>(block[0]);
    scheme.block_columns = static_cast<int>(block[1]);
  }
  if (!scheme.symmetric && scheme.block_rows != 1) {
    weights["strategy"].reject(R"(dspark reads zero points only for "channel" and "group")");
  }
  return scheme;
}

QuantizationConfig read_compressed_tensors(const JsonValue& json) {
  constexpr const char* kMxfp4 = "mxfp4-pack-quantized";
  refuse_unless_empty(json["transform_config"]);
  const std::string format =
      choice(json["format"], {kMxfp4, "pack-quantized", "float-quantized", "naive-quantized", "mixed-precision"});
  QuantizationConfig config{.method = format == kMxfp4 ? QuantMethod::kMxfp4 : QuantMethod::kCompressed};
  const JsonValue groups = json["config_groups"];
  if (format == kMxfp4 && !groups.present()) return config;
  for (const std::string& name : groups.keys()) {
    const JsonValue group = groups[name];
    if (format == kMxfp4) {
      choice(group["format"], {kMxfp4});
      choice(group["weights"]["type"], {"float"});
    } else if (group["weights"].present()) {
      choice(group["format"], {"pack-quantized", "float-quantized", "naive-quantized"});
      config.schemes.push_back(read_scheme(group["weights"]));
    }
  }
  return config;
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
    case QuantMethod::kCompressed:
      return read_compressed_tensors(json);
    case QuantMethod::kAwq:
      return read_awq(json);
    case QuantMethod::kGptq:
      return read_gptq(json);
    case QuantMethod::kNone:
      break;
  }
  json["quant_method"].reject(R"(dspark reads only "fp8", "awq", "gptq" and "compressed-tensors")");
}

}  // namespace dspark
