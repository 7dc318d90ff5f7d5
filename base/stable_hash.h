#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace dspark {

/// 64-bit FNV-1a. Unlike std::hash, it is the same in every build, so it may be stored. It is no defence against
/// forgery.
class StableHash {
 public:
  StableHash() = default;
  /// Goes on from an earlier value.
  explicit StableHash(uint64_t value) : value_(value) {}

  void add(std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) value_ = (value_ ^ static_cast<uint64_t>(byte)) * 0x100000001B3;
  }
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0xCBF29CE484222325;
};

/// Of one piece of bytes or text.
uint64_t stable_hash(const auto& piece) {
  StableHash hash;
  hash.add(piece);
  return hash.value();
}

/// XXH3, for inputs too long for the above. It too may be stored. Pass one piece's hash as the next one's seed.
uint64_t bulk_hash(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace dspark
