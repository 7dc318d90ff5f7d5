#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/error.h"

// Values as the protocol has them: little-endian, with no padding. A list is a 32-bit count, then its items.
namespace dspark {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept WireValue = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class Enum>
void check_known(Enum value, Enum last, const char* what) {
  if (value > last) refuse("{} is not {}", static_cast<int>(value), what);
}

class WireWriter {
 public:
  explicit WireWriter(std::vector<std::byte>& bytes) : bytes_(bytes) {}

  template <WireValue T>
  void operator()(const T& value) {
    std::memcpy(take(sizeof value), &value, sizeof value);
  }

  template <class List>
    requires std::is_trivially_copyable_v<typename List::value_type>
  void operator()(const List& list) {
    (*this)(static_cast<uint32_t>(list.size()));
    const std::span items = std::as_bytes(std::span(list));
    bytes_.insert(bytes_.end(), items.begin(), items.end());
  }

  std::byte* take(size_t count) {
    bytes_.resize(bytes_.size() + count);
    return bytes_.data() + bytes_.size() - count;
  }

 private:
  std::vector<std::byte>& bytes_;
};

/// Refuses to read past the end, and allocates only for what is there.
class WireReader {
 public:
  explicit WireReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  void operator()(bool& flag) {
    uint8_t byte = 0;
    (*this)(byte);
    check_known<uint8_t>(byte, 1, "a flag");
    flag = byte != 0;
  }

  template <WireValue T>
  void operator()(T& value) {
    std::memcpy(&value, take(1, sizeof value), sizeof value);
  }

  template <class List>
    requires std::is_trivially_copyable_v<typename List::value_type>
  void operator()(List& list) {
    uint32_t count = 0;
    (*this)(count);
    const std::byte* items = take(count, sizeof list[0]);
    list.resize(count);
    if (count > 0) std::memcpy(list.data(), items, count * sizeof list[0]);
  }

  const std::byte* take(uint64_t count, uint64_t size) {
    if (size != 0 && count > rest_.size() / size) refuse("the message ends in the middle of a value");
    const std::byte* first = rest_.data();
    rest_ = rest_.subspan(count * size);
    return first;
  }

  bool at_end() const { return rest_.empty(); }

 private:
  std::span<const std::byte> rest_;
};

}  // namespace dspark
