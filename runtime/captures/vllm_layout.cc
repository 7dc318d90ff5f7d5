#include "runtime/captures/vllm_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "model/safetensors.h"
#include "runtime/captures/tap_layers.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

template <class Integer>
std::vector<int64_t> widen(std::span<const std::byte> bytes) {
  std::vector<Integer> values(bytes.size() / sizeof(Integer));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).begin());
  return {values.begin(), values.end()};
}

/// A tensor with one integer per token.
std::vector<int64_t> read_column(const StoredTensor& tensor, int64_t rows) {
  if (tensor.shape != std::vector{rows}) {
    refuse("{}: {} has shape [{}], but hidden_states implies [{}]", tensor.file.string(), tensor.name,
           fmt::join(tensor.shape, ", "), rows);
  }
  if (tensor.dtype == "I64") return widen<int64_t>(tensor.bytes);
  if (tensor.dtype == "I32") return widen<int32_t>(tensor.bytes);
  if (tensor.dtype == "U8" || tensor.dtype == "BOOL") return widen<uint8_t>(tensor.bytes);
  refuse("{}: {} is {}, but must be I64 or I32", tensor.file.string(), tensor.name, tensor.dtype);
}

Taps locate_taps(const StoredTensor& states, const DrafterConfig& config) {
  using Shape = std::vector<int64_t>;
  const int64_t rows = states.shape.empty() ? 0 : states.shape[0];
  const int64_t taps = config.taps();
  const int64_t width = config.tap_width;
  const bool has_last_state = states.shape == Shape{rows, taps + 1, width};
  if (!has_last_state && states.shape != Shape{rows, taps, width} && states.shape != Shape{rows, taps * width}) {
    refuse(
        "{0}: hidden_states has shape [{1}], but the drafter reads {2} taps of width {3}: [T, {2}, {3}], [T, {4}], "
        "or [T, {5}, {3}] with the target's last state",
        states.file.string(), fmt::join(states.shape, ", "), taps, width, taps * width, taps + 1);
  }
  if (rows > config.max_positions) {
    refuse("{}: its {} tokens exceed the drafter's max_position_embeddings of {}; shorten or remove it",
           states.file.string(), rows, config.max_positions);
  }
  return {.data = states.bytes.data(),
          .type = states.float_type(),
          .rows = static_cast<int>(rows),
          .taps = config.taps(),
          .width = config.tap_width,
          .row_stride = (has_last_state ? taps + 1 : taps) * width};
}

void check_recorded_layers(const SafetensorsFile& file, const Capture& capture, const DrafterConfig& config) {
  for (const TapLayerKey& key : kTapLayerKeys) {
    const auto entry = file.metadata().find(key.name);
    if (entry == file.metadata().end()) continue;
    // Metadata values are strings: "[2, 23]" or "2,23".
    const std::string list = entry->second.starts_with('[') ? entry->second : '[' + entry->second + ']';
    check_tap_layers(JsonValue::parse(list, fmt::format("{}: {}", capture.source, key.name)), key,
                     capture.has_last_state(), config, capture.source);
  }
}

}  // namespace

VllmLayout::VllmLayout(const fs::path& path, DrafterConfig config) : config_(std::move(config)), folder_(path) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    folder_ = path.parent_path();
    extension_ = path.extension().string();
    names_ = {path.stem().string()};
    return;
  }
  for (const fs::path& file : fs::directory_iterator(path, error)) {
    std::string name = file.stem().string();
    if (file.extension() == extension_ && !name.starts_with('.')) names_.push_back(std::move(name));
  }
  if (error) refuse("cannot read the captures at {}: {}", path.string(), error.message());
  if (names_.empty()) {
    refuse("{} holds no captures; this version reads vLLM's and speculators' *.safetensors files", path.string());
  }
  std::ranges::sort(names_);
}

Capture VllmLayout::open(size_t index) const {
  const auto file = std::make_shared<const SafetensorsFile>(folder_ / (names_[index] + extension_));
  Capture capture{.name = names_[index], .source = file->path().string(), .storage = file};
  if (!file->contains("hidden_states") || !file->contains("token_ids")) {
    refuse("{}: not a capture, which has the tensors hidden_states and token_ids", capture.source);
  }
  capture.taps = locate_taps(file->tensor("hidden_states"), config_);
  check_recorded_layers(*file, capture, config_);

  for (const int64_t token : read_column(file->tensor("token_ids"), capture.taps.rows)) {
    if (token < 0 || token >= config_.vocabulary) {
      refuse("{}: token {} at position {} is outside the drafter's vocabulary of {}; is it another model's capture?",
             capture.source, token, capture.tokens.size(), config_.vocabulary);
    }
    capture.tokens.push_back(static_cast<int32_t>(token));
  }
  if (file->contains("loss_mask")) {
    capture.scored = scored_runs(read_column(file->tensor("loss_mask"), capture.taps.rows), capture, capture.source);
  }
  return capture;
}

}  // namespace dspark
