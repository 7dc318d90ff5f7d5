#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace dspark::deepspec {

/// A sample's tensors, in the order of their offsets in its record.
enum Tensor : uint8_t { kInputIds, kAttentionMask, kLossMask, kHiddenStates, kLastHiddenStates, kTensorCount };

/// A record of samples.idx, as it lies there.
struct Record {
  uint64_t sample_id = 0;
  uint32_t shard_id = 0;
  uint32_t tokens = 0;
  std::array<uint64_t, kTensorCount> offsets{};
};
static_assert(sizeof(Record) == 56);

struct Shard {
  std::string file_name;
  /// 0 if it is missing.
  uint64_t bytes = 0;
};

/// A token's bytes in each tensor.
using TokenBytes = std::array<uint64_t, kTensorCount>;

/// Refuses a record with a tensor that leaves its shard, or overlaps another of its tensors.
void check_offsets(const Record& record, const TokenBytes& token_bytes, const Shard& shard, const std::string& source);

struct Sample {
  uint64_t id = 0;
  /// Its place in samples.idx.
  uint32_t record = 0;
  /// Whether another record claims some of its bytes. Nothing tells which of the two is right.
  bool shares_bytes = false;
};

/// The `count` samples of samples.idx, in the order of their ids. Where an id is repeated, the record whose place is
/// that id comes first.
std::vector<Sample> list_samples(const std::filesystem::path& index, size_t count, const TokenBytes& token_bytes,
                                 std::span<const Shard> shards);

Record read_record(const std::filesystem::path& index, const Sample& sample);

}  // namespace dspark::deepspec
