#include <algorithm>

#include "commands/captures/capture_set.h"
#include "commands/captures/deepspec_index.h"
#include "tests/commands/captures/counting_capture.h"
#include "tests/fuzz/format.h"

namespace dspark::test {
namespace {

void check_capture(const Capture& capture, const DrafterConfig& config) {
  const int rows = capture.taps.rows;
  require(std::ssize(capture.tokens) == rows && rows <= config.max_positions, "each token has its taps");
  require(std::ranges::all_of(capture.tokens, [&](int32_t id) { return id >= 0 && id < config.vocabulary; }),
          "tokens are in the vocabulary");
  int end = 0;
  for (const Range run : *capture.scored) {
    require(end <= run.begin && run.begin <= run.end && run.end <= rows, "scored runs ascend within the capture");
    end = run.end;
  }
  const auto [values, taps] = capture.read({0, rows});
  require(taps.taps == config.taps() && taps.width == config.tap_width, "taps have the drafter's shape");
}

void read_all(const ReplayOptions& options) {
  const DrafterConfig config = two_tap_config();
  CaptureSet captures(options, config);
  for (size_t i = 0; i < captures.size(); ++i) {
    check_capture(captures.open(i), config);
    require(captures.find(captures.name(i)) == i, "a capture is found by its name");
  }
}

std::vector<std::string> vllm_files() {
  TensorMap padded = counting_capture(4, 0, FloatType::kF16, 3);
  padded["attention_mask"] = raw_tensor<int64_t>("I64", {4}, {0, 1, 1, 1});
  padded["loss_mask"] = raw_tensor<uint8_t>("BOOL", {4}, {0, 0, 1, 1});
  TensorMap fp8 = counting_capture(2);
  fp8["hidden_states"] = {"F8_E4M3", {2, 2, 4}, std::string(16, '8')};
  fp8["hidden_states_scales"] = raw_tensor<float>("F32", {2, 1, 1}, {1, 2});
  return {safetensors_parts(counting_capture(3), {{"target_layer_ids", "1,3"}}), safetensors_parts(fp8),
          safetensors_parts(padded, {{"eagle_aux_hidden_state_layer_ids", "[2, 4, 5]"}})};
}

void read_vllm(std::string_view input, const ScratchFolder& folder) {
  folder.write("a.safetensors", next_safetensors(input));
  read_all({.captures = folder.path(), .prompt_tokens = 1});
}

std::vector<std::string> indexes() {
  return {R"({"id": "a", "prompt_tokens": "2", "group": "maths", "question": "Why?"}

{"id": 7, "loss_mask": [0, 1, false, true], "group": 3, "target_layer_ids": [1, 3]}
)"};
}

void read_index(std::string_view input, const ScratchFolder& folder) {
  for (const char* name : {"a.safetensors", "hs_7.safetensors"}) write_safetensors(folder / name, counting_capture(4));
  read_all({.captures = folder.path(), .index = folder.write("index.jsonl", input), .prompt_tokens = 1});
}

/// Two samples of two tokens, the second one first in their shard.
std::vector<std::string> deepspec_caches() {
  constexpr std::string_view kManifest = R"({"version": 2, "index_record_size": 56, "token_dtype": "int32",
"mask_dtype": "uint8", "hidden_dtype": "bfloat16", "hidden_size": 4, "target_layer_ids": [1, 3], "num_samples": 2,
"num_shards": 1, "shards": [{"shard_id": 0, "file_name": "shard"}]})";
  const std::string sample = std::string("\5\0\0\0\6\0\0\0\1\1\0\1", 12) + std::string(48, '0');
  const std::vector<deepspec::Record> records{{0, 0, 2, {60, 68, 70, 72, 104}}, {1, 0, 2, {0, 8, 10, 12, 44}}};
  return {joined({kManifest, raw_tensor("", {}, records).bytes, sample + sample})};
}

void read_deepspec(std::string_view input, const ScratchFolder& folder) {
  for (const char* name : {"manifest.json", "samples.idx", "shard"}) folder.write(name, next_part(input));
  read_all({.captures = folder.path()});
}

const FormatList kFormats{{"vllm_capture", vllm_files, read_vllm},
                          {"replay_index", indexes, read_index},
                          {"deepspec_cache", deepspec_caches, read_deepspec}};

}  // namespace
}  // namespace dspark::test
