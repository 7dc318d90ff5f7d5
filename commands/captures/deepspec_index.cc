#include "commands/captures/deepspec_index.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <tuple>

#include "base/error.h"

namespace dspark::deepspec {
namespace {

namespace fs = std::filesystem;

constexpr std::array<const char*, kTensorCount> kTensorNames{"input_ids", "attention_mask", "loss_mask",
                                                             "target_hidden_states", "target_last_hidden_states"};
/// Their tensors are sorted to find overlaps, which takes 120 bytes a sample.
constexpr size_t kMaxSamplesOutOfOrder = 1 << 19;

/// The bytes of one tensor.
struct Extent {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint32_t shard = 0;
  uint32_t record = 0;
};
using Extents = std::array<Extent, kTensorCount>;

/// An end that would overflow lies beyond any file.
Extents extents_of(const Record& record, const TokenBytes& token_bytes, uint32_t place = 0) {
  Extents extents;
  for (int i = 0; i < kTensorCount; ++i) {
    uint64_t end = 0;
    if (__builtin_mul_overflow(record.tokens, token_bytes[i], &end) ||
        __builtin_add_overflow(end, record.offsets[i], &end)) {
      end = std::numeric_limits<uint64_t>::max();
    }
    extents[i] = {record.offsets[i], end, record.shard_id, place};
  }
  return extents;
}

/// Calls `report(tensor, other)` for two that overlap, and `report(tensor, tensor)` for one that leaves the shard.
template <class Report>
void find_faults(const Extents& extents, const Shard& shard, const Report& report) {
  for (int i = 0; i < kTensorCount; ++i) {
    if (extents[i].end > shard.bytes) report(i, i);
    for (int j = 0; j < i; ++j) {
      if (extents[i].begin < extents[j].end && extents[j].begin < extents[i].end) report(j, i);
    }
  }
}

/// Whether the record could be right. One that cannot casts no doubt on others.
bool is_sound(const Extents& extents, std::span<const Shard> shards) {
  bool sound = extents[0].shard < shards.size() && extents[0].begin < extents[0].end;
  if (sound) find_faults(extents, shards[extents[0].shard], [&](int, int) { sound = false; });
  return sound;
}

/// Calls `visit(record, place)`. The file is read, not mapped, so that it does not stay in memory.
template <class Visit>
void for_each_record(const fs::path& index, size_t first, size_t count, const Visit& visit) {
  std::ifstream file(index, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(first * sizeof(Record)));
  for (size_t place = first; place < first + count; ++place) {
    Record record;
    if (!file.read(reinterpret_cast<char*>(&record), sizeof(record))) {
      refuse("{}: cannot read record {}", index.string(), place);
    }
    visit(record, static_cast<uint32_t>(place));
  }
}

/// Follows a shard's samples. DeepSpec writes each after the one before, which rules out an overlap.
struct ShardOrder {
  uint64_t end = 0;
  size_t samples = 0;
  bool in_order = true;

  void add(const Extents& extents) {
    ++samples;
    in_order = in_order && std::ranges::min(extents, {}, &Extent::begin).begin >= end;
    end = std::ranges::max(extents, {}, &Extent::end).end;
  }
};

/// The tensors of the sound samples in shards that are not in order.
std::vector<Extent> suspect_extents(const fs::path& index, size_t count, const TokenBytes& token_bytes,
                                    std::span<const Shard> shards) {
  std::vector<ShardOrder> orders(shards.size());
  for_each_record(index, 0, count, [&](const Record& record, uint32_t) {
    const Extents extents = extents_of(record, token_bytes);
    if (is_sound(extents, shards)) orders[record.shard_id].add(extents);
  });

  size_t out_of_order = 0;
  for (const ShardOrder& order : orders) out_of_order += order.in_order ? 0 : order.samples;
  if (out_of_order == 0) return {};
  if (out_of_order > kMaxSamplesOutOfOrder) {
    refuse("{}: {} samples lie in shards whose offsets do not ascend, and the limit is {}; is it damaged?",
           index.string(), out_of_order, kMaxSamplesOutOfOrder);
  }
  std::vector<Extent> suspects;
  suspects.reserve(out_of_order * kTensorCount);
  for_each_record(index, 0, count, [&](const Record& record, uint32_t place) {
    if (record.shard_id >= orders.size() || orders[record.shard_id].in_order) return;
    const Extents extents = extents_of(record, token_bytes, place);
    if (is_sound(extents, shards)) suspects.insert(suspects.end(), extents.begin(), extents.end());
  });
  return suspects;
}

/// For each record, whether another claims some of its bytes.
std::vector<bool> find_overlaps(const fs::path& index, size_t count, const TokenBytes& token_bytes,
                                std::span<const Shard> shards) {
  std::vector<Extent> extents = suspect_extents(index, count, token_bytes, shards);
  std::ranges::sort(extents, {}, [](const Extent& extent) { return std::pair(extent.shard, extent.begin); });
  std::vector<bool> overlaps(count);
  Extent furthest;
  for (const Extent& extent : extents) {
    if (extent.shard == furthest.shard && extent.begin < furthest.end) {
      overlaps[extent.record] = overlaps[furthest.record] = true;
    }
    if (extent.shard != furthest.shard || extent.end > furthest.end) furthest = extent;
  }
  return overlaps;
}

}  // namespace

void check_offsets(const Record& record, const TokenBytes& token_bytes, const Shard& shard, const std::string& source) {
  find_faults(extents_of(record, token_bytes), shard, [&](int tensor, int other) {
    if (tensor != other) {
      refuse("{}: {} and {} overlap, so samples.idx is damaged", source, kTensorNames[tensor], kTensorNames[other]);
    }
    refuse("{}: {} of {} tokens at offset {} runs past the {} bytes of {}; that is cut off, or samples.idx is damaged",
           source, kTensorNames[tensor], record.tokens, record.offsets[tensor], shard.bytes, shard.file_name);
  });
}

std::vector<Sample> list_samples(const fs::path& index, size_t count, const TokenBytes& token_bytes,
                                 std::span<const Shard> shards) {
  // First, so that the extents are gone before the samples take their room.
  const std::vector<bool> shares_bytes = find_overlaps(index, count, token_bytes, shards);
  std::vector<Sample> samples(count);
  for_each_record(index, 0, count, [&](const Record& record, uint32_t place) {
    samples[place] = {record.sample_id, place, shares_bytes[place]};
  });
  std::ranges::sort(samples, {}, [](const Sample& s) { return std::tuple(s.id, s.record != s.id, s.record); });
  return samples;
}

Record read_record(const fs::path& index, const Sample& sample) {
  Record found;
  for_each_record(index, sample.record, 1, [&](const Record& record, uint32_t) { found = record; });
  return found;
}

}  // namespace dspark::deepspec
