#include "model/checkpoint/quantization_config.h"

#include "base/json.h"
#include "tests/support/config_text.h"
#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

constexpr const char* kFp8 = R"({"quant_method": "fp8", "weight_block_size": [128, 128]})";
constexpr const char* kMxfp4 = R"({"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"})";
constexpr const char* kAwq = R"({"quant_method": "awq", "bits": 4, "group_size": 128})";
constexpr const char* kGptq = R"({"quant_method": "gptq", "bits": 4, "group_size": -1})";

QuantizationConfig read(const char* base, const char* changes = "") {
  const std::string config = R"({"quantization_config": )" + with_changes(base, changes) + "}";
  return read_quantization_config(JsonValue::parse(config, "config.json"));
}

TEST(QuantizationConfig, NeedsOnlyTheKeysThatHaveNoDefault) {
  EXPECT_EQ(read(kFp8).method, QuantMethod::kBlockFp8);
  EXPECT_EQ(read(kMxfp4).method, QuantMethod::kMxfp4);
  EXPECT_EQ(read(kAwq, R"("version": "GEMM")").group_size, 128);
  EXPECT_TRUE(read(kGptq).zeros_less_one);
  EXPECT_FALSE(read(kGptq, R"("format": "gptq_v2")").zeros_less_one);
}

TEST(QuantizationConfig, MayLieInTheTextConfig) {
  const std::string config = std::string(R"({"text_config": {"quantization_config": )") + kMxfp4 + "}}";
  EXPECT_EQ(read_quantization_config(JsonValue::parse(config, "config.json")).method, QuantMethod::kMxfp4);
}

TEST(QuantizationConfig, RefusesWhatIsNotImplementedByKey) {
  const auto expect_refused = [](const char* base, const char* key, const char* value) {
    const std::string change = fmt::format(R"("{}": {})", key, value);
    EXPECT_THAT([&] { read(base, change.c_str()); }, refuses_with("config.json", key)) << change;
  };
  expect_refused(kFp8, "quant_method", R"("bitsandbytes")");
  expect_refused(kFp8, "quant_method", "null");
  expect_refused(kFp8, "weight_block_size", "null");
  expect_refused(kFp8, "weight_block_size", "[1, 32]");
  expect_refused(kFp8, "fmt", R"("e5m2")");
  expect_refused(kFp8, "activation_scheme", R"("static")");
  expect_refused(kMxfp4, "format", R"("nvfp4-pack-quantized")");
  expect_refused(kMxfp4, "config_groups", R"({"group_0": {"weights": {"type": "int"}}})");
  expect_refused(kMxfp4, "transform_config", R"({"config_groups": {"u": {"type": "hadamard"}}})");
  expect_refused(kAwq, "version", R"("gemv")");
  expect_refused(kAwq, "zero_point", "false");
  expect_refused(kAwq, "group_size", "0");
  expect_refused(kGptq, "bits", "8");
  expect_refused(kGptq, "checkpoint_format", R"("marlin")");
  expect_refused(kGptq, "dynamic", R"({"+:.*mlp.*": {"bits": 8}})");
}

TEST(QuantizationConfig, RefusesCompressedWeightsThatWouldBeMisread) {
  constexpr const char* kW4a16 = R"({"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups":
      {"a": {"weights": {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128, "actorder": "weight"}}}})";
  EXPECT_EQ(read(kW4a16).schemes.at(0).block_columns, 128);
  for (const auto& [key, value] : {std::pair{"num_bits", "3"},
                                   {"actorder", R"("group")"},
                                   {"actorder", "true"},
                                   {"strategy", R"("tensor_group")"},
                                   {"group_size", "0"}}) {
    const std::string change = fmt::format(R"("config_groups": {{"a": {{"weights": {{"{}": {}}}}}}})", key, value);
    EXPECT_THAT([&] { read(kW4a16, change.c_str()); }, refuses_with("config.json", key)) << change;
  }
}

}  // namespace
}  // namespace dspark::test
