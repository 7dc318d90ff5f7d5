#include "model/checkpoint/shard_index.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/json_events.h"
#include "base/quoting.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// A tensor is a key and a string. Kimi K3 has 497,220, in about 60 MB.
constexpr JsonLimits kLimits{.bytes = 96 << 20, .values = 2'000'000, .objects = 2'000'000, .string_bytes = 64 << 10};
constexpr size_t kMaxShards = 10'000;
constexpr size_t kMaxShardNameBytes = 255;

uint32_t hash_of(std::string_view name) { return static_cast<uint32_t>(std::hash<std::string_view>{}(name)); }

/// Judges the name alone, since the files of a Hugging Face snapshot are links that lead out of it.
bool stays_inside(const fs::path& name) {
  return !name.empty() && name.is_relative() && std::ranges::find(name, fs::path("..")) == name.end();
}

/// The system would read only up to a zero byte, and a download command would take a leading dash for a flag.
bool is_plain(std::string_view name) {
  return name.size() <= kMaxShardNameBytes && !name.starts_with('-') &&
         std::ranges::none_of(name, [](unsigned char letter) { return letter < ' '; });
}

}  // namespace

/// Takes the members of `weight_map`, and passes over the rest.
class ShardIndex::Reader final : public JsonHandler {
 public:
  Reader(ShardIndex& index, std::string file) : index_(index), file_(std::move(file)) {}

  bool key(std::string& name) override {
    if (depth_ == 1) {
      in_map_ = name == "weight_map";
      if (in_map_ && std::exchange(seen_map_, true)) return false;
    } else if (in_map_) {
      index_.entries_.push_back(
          {hash_of(name), static_cast<uint32_t>(index_.names_.size()), static_cast<uint16_t>(name.size())});
      index_.names_ += name;
    }
    return true;
  }

  void value(nlohmann::json&& value) override {
    if (in_map_ && depth_ == 1 && !value.is_object()) refuse("{}: weight_map must be an object", file_);
    if (in_map_ && depth_ > 1) {
      if (!value.is_string()) reject("is not a string, but must be a shard's name");
      index_.entries_.back().shard = number_of(value.get_ref<const std::string&>());
    }
    if (value.is_structured()) ++depth_;
  }

  void close() override { --depth_; }

 private:
  uint16_t number_of(const std::string& shard) {
    const auto [known, is_new] = numbers_.try_emplace(shard, numbers_.size());
    if (!is_new) return known->second;
    if (!is_plain(shard)) reject(fmt::format("is {}, which is not a plain file name", quoted_start(shard)));
    if (!stays_inside(shard)) {
      reject(fmt::format("is {}, but a shard must lie inside the checkpoint's folder", quoted_start(shard)));
    }
    if (numbers_.size() > kMaxShards) refuse("{}: it names more than the limit of {} shards", file_, kMaxShards);
    index_.shards_.push_back(shard);
    return known->second;
  }

  [[noreturn]] void reject(std::string_view objection) const {
    refuse("{}: weight_map.{} {}", file_, index_.name_of(index_.entries_.back()), objection);
  }

  ShardIndex& index_;
  std::string file_;
  std::unordered_map<std::string, uint16_t> numbers_;
  int depth_ = 0;
  bool in_map_ = false;
  bool seen_map_ = false;
};

ShardIndex::ShardIndex(const fs::path& file) {
  // Growing would hold two copies, whereas room that is never written takes no memory.
  std::error_code ignored;
  names_.reserve(std::min(fs::file_size(file, ignored), kLimits.bytes));
  Reader reader(*this, file.string());
  stream_json(file, kLimits, reader);
  if (entries_.empty()) refuse("{}: it has no weight_map, which must name each tensor's shard", file.string());

  const auto order = std::bind_front(&ShardIndex::order_of, this);
  std::ranges::sort(entries_, {}, order);
  if (const auto twin = std::ranges::adjacent_find(entries_, {}, order); twin != entries_.end()) {
    refuse("{}: the tensor {} is repeated; keep one", file.string(), quoted_start(name_of(*twin)));
  }
}

std::vector<std::string> ShardIndex::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const Entry entry : entries_) names.emplace_back(name_of(entry));
  std::ranges::sort(names);
  return names;
}

const std::string* ShardIndex::shard_of(std::string_view name) const {
  const auto found = std::ranges::lower_bound(entries_, std::pair(hash_of(name), name), {},
                                              std::bind_front(&ShardIndex::order_of, this));
  return found != entries_.end() && name_of(*found) == name ? &shards_[found->shard] : nullptr;
}

}  // namespace dspark
