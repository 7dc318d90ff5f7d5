#include "commands/captures/vllm_layout.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "commands/captures/columns.h"
#include "commands/captures/tap_layers.h"
#include "model/checkpoint/safetensors.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// A whole file of other tensors, such as weights. A damaged one may have been a capture, and is refused when opened.
bool holds_other_tensors(const fs::path& path) {
  try {
    const SafetensorsFile file(path);
    return !file.contains("hidden_states") && !file.contains("token_ids");
  } catch (const InputError&) {
    return false;
  }
}

Column column_of(const StoredTensor& tensor, int64_t rows) {
  if (tensor.shape != std::vector{rows}) {
    refuse("{}: {} has shape [{}], but hidden_states implies [{}]", tensor.file.string(), tensor.name,
           fmt::join(tensor.shape, ", "), rows);
  }
  if (tensor.dtype == "I64") return {tensor.bytes, 8};
  if (tensor.dtype == "I32") return {tensor.bytes, 4};
  if (tensor.dtype == "U8" || tensor.dtype == "BOOL") return {tensor.bytes, 1};
  refuse("{}: {} is {}, but must be I64, I32, U8 or BOOL", tensor.file.string(), tensor.name, tensor.dtype);
}

/// speculators stores FP8 taps with a scale for each token.
const StoredTensor* fp8_scales(const SafetensorsFile& file, const StoredTensor& states) {
  if (states.dtype != "F8_E4M3" || states.shape.empty()) return nullptr;
  const StoredTensor& scales = file.tensor("hidden_states_scales");
  if (scales.shape.empty() || scales.shape[0] != states.shape[0] ||
      std::ssize(scales.bytes) != states.shape[0] * size_of(scales.float_type())) {
    refuse("{}: hidden_states_scales has shape [{}], but must have one scale a token: [{}, 1, 1]", file.path().string(),
           fmt::join(scales.shape, ", "), states.shape[0]);
  }
  return &scales;
}

Taps locate_taps(const StoredTensor& states, FloatType type, const DrafterConfig& config) {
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
  return {.data = states.bytes.data(),
          .type = type,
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
    add(path);
    return;
  }
  int64_t strays = 0;
  fs::path stray;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const fs::path& file = entry.path();
    std::error_code ignored;
    if (file.extension() != extension_ || file.stem().string().starts_with('.') || entry.is_directory(ignored)) {
      continue;
    }
    if (holds_other_tensors(file)) {
      ++strays;
      stray = file;
    } else {
      add(file);
    }
  }
  if (error) refuse("cannot read the captures at {}: {}", path.string(), error.message());
  if (strays > 0) {
    spdlog::warn("passing over safetensors files with neither hidden_states nor token_ids: {}, such as {}", strays,
                 stray.string());
  }
  std::ranges::sort(starts_, {}, std::bind_front(&VllmLayout::name_at, this));
}

void VllmLayout::add(const fs::path& file) {
  starts_.push_back(names_.size());
  const std::string name = as_utf8(file.stem().native());
  if (name != file.stem()) odd_stems_[name] = file.stem();
  names_ += name + '\0';
}

std::optional<size_t> VllmLayout::find(const std::string& name) const {
  const auto found = std::ranges::lower_bound(starts_, name, std::less(), std::bind_front(&VllmLayout::name_at, this));
  if (found == starts_.end() || name_at(*found) != name) return std::nullopt;
  return found - starts_.begin();
}

Capture VllmLayout::open(size_t index) const {
  Capture capture{.name = name(index)};
  capture.file =
      folder_ / ((odd_stems_.contains(capture.name) ? odd_stems_.at(capture.name) : capture.name) + extension_);
  capture.source = capture.file;
  const auto file = std::make_shared<const SafetensorsFile>(capture.file);
  capture.storage = file;
  if (!file->contains("hidden_states") || !file->contains("token_ids")) {
    refuse("{}: not a capture, which has the tensors hidden_states and token_ids", capture.source);
  }
  const StoredTensor& states = file->tensor("hidden_states");
  const StoredTensor* scales = fp8_scales(*file, states);
  if (scales != nullptr) capture.scales = scales->bytes.data();
  capture.taps = locate_taps(states, (scales != nullptr ? *scales : states).float_type(), config_);
  check_recorded_layers(*file, capture, config_);
  if (file->metadata().contains("group")) capture.group = file->metadata().at("group");

  const int64_t rows = states.shape.front();
  const auto mask = [&](const std::string& tensor) {
    return file->contains(tensor) ? std::optional(column_of(file->tensor(tensor), rows)) : std::nullopt;
  };
  read_columns({.tokens = column_of(file->tensor("token_ids"), rows),
                .attention_mask = mask("attention_mask"),
                .loss_mask = mask("loss_mask")},
               config_, capture);
  return capture;
}

}  // namespace dspark
