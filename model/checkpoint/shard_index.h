#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dspark {

/// A model.safetensors.index.json: which shard holds each tensor. Kimi K3's has half a million entries, so it is read
/// as a stream and kept in less memory than its text takes.
class ShardIndex {
 public:
  /// Refuses a tensor that is listed twice, and a shard whose name leads out of the index's folder.
  explicit ShardIndex(const std::filesystem::path& file);

  /// Sorted.
  std::vector<std::string> names() const;
  /// Null for a tensor that it does not list.
  const std::string* shard_of(std::string_view name) const;

 private:
  class Reader;

  struct Entry {
    uint32_t name_hash = 0;
    uint32_t name_start = 0;
    uint16_t name_bytes = 0;
    uint16_t shard = 0;
  };

  std::string_view name_of(Entry entry) const { return {names_.data() + entry.name_start, entry.name_bytes}; }
  /// Names have long starts in common, which makes them slow to compare.
  std::pair<uint32_t, std::string_view> order_of(Entry entry) const { return {entry.name_hash, name_of(entry)}; }

  /// One after the other.
  std::string names_;
  std::vector<std::string> shards_;
  /// Sorted by `order_of`.
  std::vector<Entry> entries_;
};

}  // namespace dspark
