#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include "model/checkpoint/stored_matrix.h"
#include "tests/fuzz/format.h"

namespace dspark::test {
namespace {

TensorData filled(const char* dtype, int value_bytes, int64_t rows, int64_t columns, char byte = '0') {
  return {dtype, {rows, columns}, std::string(rows * columns * value_bytes, byte)};
}

std::vector<std::string> parted_files() {
  return {safetensors_parts({{"a", filled("BF16", 2, 2, 3)}, {"b", filled("U8", 1, 0, 4)}, {"c", {"F4", {2}, "x"}}},
                            {{"format", "pt"}})};
}

std::vector<std::string> whole_files() {
  const std::string parts = parted_files().front();
  std::string_view rest = parts;
  return {next_safetensors(rest)};
}

void read_whole_file(std::string_view input, const ScratchFolder& folder) {
  const SafetensorsFile file(folder.write("a.safetensors", input));
  std::map<const std::byte*, std::string_view> by_place;
  for (const auto& [name, tensor] : file.tensors()) {
    require(tensor.bytes.empty() == (std::ranges::count(tensor.shape, 0) > 0), "only an empty shape has no bytes");
    if (tensor.bytes.empty()) continue;
    by_place[tensor.bytes.data()] = {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
  }
  std::string data;
  for (const auto& [place, bytes] : by_place) data += bytes;
  require(input == safetensors_bytes(input.substr(8, input.size() - 8 - data.size()), data),
          "the tensors are the file's data, each byte once");
}

void read_parted_file(std::string_view input, const ScratchFolder& folder) {
  read_whole_file(next_safetensors(input), folder);
}

std::vector<std::string> indexes() {
  return {R"({"metadata": {"total_size": 6, "weight_map": [1]},
"weight_map": {
"b.weight": "model-00002-of-00002.safetensors",
"a.weight": "model-00001-of-00002.safetensors",
"c.bias": "more/é.safetensors"
}})"};
}

void read_index(std::string_view input, const ScratchFolder& folder) {
  const ShardIndex index(folder.write("index.json", input));
  std::map<std::string, std::string> shards;
  for (const std::string& name : index.names()) {
    const std::string& shard = shards[name] = *index.shard_of(name);
    require((folder / shard).lexically_normal().string().starts_with(folder.path().string() + '/'),
            "a shard lies inside the folder");
  }
  require(nlohmann::json(shards) == nlohmann::json::parse(input).at("weight_map"),
          "the map is the one that nlohmann's own parser builds");
}

constexpr int kOutputs = 8;
constexpr int kInputs = 32;

std::vector<std::string> matrices() {
  const auto stored = [](const std::string& quantization, const TensorMap& tensors) {
    return joined({R"({"quantization_config": )" + quantization + "}", safetensors_parts(tensors)});
  };
  const TensorData zeros = filled("I32", 4, 2, 1);
  const TensorData scales = filled("F16", 2, 2, kOutputs);
  return {
      stored("null", {{"x.weight", filled("BF16", 2, kOutputs, kInputs)}}),
      stored(R"({"quant_method": "fp8", "weight_block_size": [128, 128], "fmt": "e4m3"})",
             {{"x.weight", filled("F8_E4M3", 1, kOutputs, kInputs)}, {"x.weight_scale_inv", filled("F32", 4, 1, 1)}}),
      stored(R"({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"type": "float"}}}})",
             {{"x.weight_packed", filled("U8", 1, kOutputs, kInputs / 2)},
              {"x.weight_scale", filled("U8", 1, kOutputs, 1)}}),
      stored(R"({"quant_method": "awq", "bits": 4, "group_size": 16, "version": "gemm"})",
             {{"x.qweight", filled("I32", 4, kInputs, 1)}, {"x.qzeros", zeros}, {"x.scales", scales}}),
      stored(R"({"quant_method": "gptq", "bits": 4, "group_size": 16, "desc_act": true})",
             {{"x.qweight", filled("I32", 4, kInputs / 8, kOutputs)},
              {"x.qzeros", zeros},
              {"x.scales", scales},
              {"x.g_idx", raw_tensor("I32", {kInputs}, std::vector<int32_t>(kInputs, 1))}})};
}

void read_matrix(std::string_view input, const ScratchFolder& folder) {
  folder.write("config.json", next_part(input));
  folder.write("model.safetensors", next_safetensors(input));
  Checkpoint checkpoint(folder.path());
  const std::unique_ptr<StoredMatrix> matrix = open_matrix(checkpoint, "x.weight", {kOutputs, kInputs});
  for (int row = 0; row < kOutputs; ++row) {
    std::array<float, kInputs> values{};
    matrix->decode(row, {0, kInputs}, values.data());
    for (int column = 0; column < kInputs; ++column) {
      float alone = 0;
      matrix->decode(row, {column, column + 1}, &alone);
      if (!std::isfinite(alone)) matrix->refuse_value(alone, "bf16");
      require(alone == values[column], "a value is the same in any slice");
    }
  }
}

const FormatList kFormats{{"safetensors", whole_files, read_whole_file},
                          {"safetensors_header", parted_files, read_parted_file},
                          {"shard_index", indexes, read_index},
                          {"matrix", matrices, read_matrix}};

}  // namespace
}  // namespace dspark::test
