#include "commands/captures/deepspec_layout.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/float_types.h"
#include "base/mapped_file.h"
#include "commands/captures/columns.h"
#include "commands/captures/tap_layers.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;
using deepspec::Record;
using deepspec::Shard;

constexpr int64_t kMaxSamples = 1 << 22;
constexpr int64_t kMaxShards = 1 << 16;

void require(const JsonValue& value, const nlohmann::json& wanted, std::string_view reason) {
  if (value.raw() != wanted) value.reject(fmt::format("must be {}, {}", wanted.dump(), reason));
}

FloatType float_type(const JsonValue& dtype) {
  if (dtype.text() == "bfloat16") return FloatType::kBf16;
  if (dtype.text() == "float16") return FloatType::kF16;
  if (dtype.text() == "float32") return FloatType::kF32;
  dtype.reject("must be bfloat16, float16 or float32");
}

/// In the order of their ids.
std::vector<Shard> read_shards(const JsonValue& manifest, const fs::path& folder) {
  const int64_t count = manifest["num_shards"].integer(0, kMaxShards);
  const JsonValue list = manifest["shards"];
  if (std::ssize(list.raw()) != count) list.reject(fmt::format("num_shards is {}", count));

  std::vector<Shard> shards(count);
  std::set<std::string_view> names;
  for (const JsonValue& entry : list.elements()) {
    const JsonValue id = entry["shard_id"];
    Shard& shard = shards[id.integer(0, count - 1)];
    if (!shard.file_name.empty()) id.reject("another shard has that id");

    const JsonValue name = entry["file_name"];
    shard.file_name = name.text();
    if (shard.file_name.empty() || shard.file_name == ".." ||
        shard.file_name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      name.reject("must name a file in the manifest's folder");
    }
    if (!names.insert(shard.file_name).second) name.reject("another shard has that name");

    std::error_code error;
    shard.bytes = fs::file_size(folder / shard.file_name, error);
    if (error) shard.bytes = 0;
  }
  return shards;
}

}  // namespace

DeepSpecLayout::DeepSpecLayout(fs::path folder, DrafterConfig config)
    : config_(std::move(config)), folder_(std::move(folder)) {
  const size_t count = read_manifest();
  const fs::path index = folder_ / kIndexFile;
  if (const size_t bytes = MappedFile(index).bytes().size(); bytes != count * sizeof(Record)) {
    refuse("{} has {} bytes, but the manifest's {} samples take {}; it is cut off, or another cache's", index.string(),
           bytes, count, count * sizeof(Record));
  }
  samples_ = deepspec::list_samples(index, count, token_bytes_, shards_);
}

size_t DeepSpecLayout::read_manifest() {
  const fs::path file = folder_ / kManifestFile;
  const JsonValue manifest = JsonValue::read(file);
  require(manifest["version"], 2, "the only version of DeepSpec's cache that is read");
  require(manifest["index_record_size"], sizeof(Record), "as in version 2");
  require(manifest["token_dtype"], "int32", "as in version 2");
  require(manifest["mask_dtype"], "uint8", "as in version 2");
  require(manifest["hidden_size"], config_.tap_width, "the width of the drafter's taps");
  check_tap_layers(manifest[kDrafterLayerKey.name], kDrafterLayerKey, /*has_last_state=*/false, config_, file.string());

  type_ = float_type(manifest["hidden_dtype"]);
  const uint64_t state_bytes = config_.tap_width * size_of(type_);
  token_bytes_ = {sizeof(int32_t), 1, 1, config_.taps() * state_bytes, state_bytes};
  shards_ = read_shards(manifest, folder_);
  return manifest["num_samples"].integer(1, kMaxSamples);
}

std::optional<size_t> DeepSpecLayout::find(const std::string& name) const {
  uint64_t id = 0;
  std::from_chars(name.data(), name.data() + name.size(), id);
  const size_t index = std::ranges::lower_bound(samples_, id, {}, &deepspec::Sample::id) - samples_.begin();
  if (index == size() || this->name(index) != name) return std::nullopt;
  return index;
}

Capture DeepSpecLayout::open(size_t index) const {
  const deepspec::Sample& sample = samples_[index];
  const fs::path index_file = folder_ / kIndexFile;
  const std::string source = fmt::format("{}: sample {}", index_file.string(), sample.id);
  if (index > 0 && samples_[index - 1].id == sample.id) {
    refuse("{}: record {} repeats that id, so the file is damaged", source, sample.record);
  }
  const Record record = deepspec::read_record(index_file, sample);
  if (record.shard_id >= shards_.size()) {
    refuse("{}: it is in shard {}, but the manifest lists {} shards", source, record.shard_id, shards_.size());
  }
  const std::string& file_name = shards_[record.shard_id].file_name;
  const auto shard = std::make_shared<const MappedFile>(folder_ / file_name);
  deepspec::check_offsets(record, token_bytes_, {file_name, shard->bytes().size()}, source);
  if (sample.shares_bytes) refuse("{}: it overlaps another sample in {}, so the file is damaged", source, file_name);

  const auto bytes_of = [&](deepspec::Tensor tensor) {
    return shard->bytes().subspan(record.offsets[tensor], record.tokens * token_bytes_[tensor]);
  };
  Capture capture{.name = name(index),
                  .source = source,
                  .taps = {.data = bytes_of(deepspec::kHiddenStates).data(),
                           .type = type_,
                           .taps = config_.taps(),
                           .width = config_.tap_width},
                  .file = folder_ / file_name,
                  .storage = shard};
  read_columns({.tokens = {bytes_of(deepspec::kInputIds), sizeof(int32_t)},
                .attention_mask = Column{bytes_of(deepspec::kAttentionMask)},
                .loss_mask = Column{bytes_of(deepspec::kLossMask)}},
               config_, capture);
  return capture;
}

}  // namespace dspark
