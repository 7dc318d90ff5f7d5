#pragma once

#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/arena.h"

namespace dspark {

/// An array that only the host writes and only the device reads. What changes travels with a launch, so the host never
/// waits for work that still reads the old values, and a batch that stays as it is costs nothing.
template <class T>
class Mirror {
  static constexpr size_t kWordBytes = sizeof(Patch::value);
  static_assert(std::is_trivially_copyable_v<T> && sizeof(T) % kWordBytes == 0);

 public:
  Mirror(Device& device, int64_t count)
      : device_(device), arena_(device), data_(arena_.array<T>(count)), words_(count * kWordsEach) {}

  const T* data() const { return data_; }

  void write(int64_t first, std::span<const T> values) {
    const std::span<const std::byte> bytes = std::as_bytes(values);
    if (bytes.empty() || std::memcmp(&words_[first * kWordsEach], bytes.data(), bytes.size()) == 0) return;
    for (int64_t i = 0; i < std::ssize(values) * kWordsEach; ++i) {
      Patch word{.index = static_cast<int32_t>(first * kWordsEach + i)};
      std::memcpy(&word.value, &bytes[i * kWordBytes], kWordBytes);
      if (word.value != words_[word.index]) changes_.push_back(word);
      words_[word.index] = word.value;
    }
  }
  void set(int64_t index, const T& value) { write(index, {&value, 1}); }

  /// Enqueues the writes since the last call, which must be to different places.
  void send() {
    device_.patch(reinterpret_cast<int32_t*>(data_), changes_);
    changes_.clear();
  }

 private:
  static constexpr int64_t kWordsEach = sizeof(T) / kWordBytes;

  Device& device_;
  Arena arena_;
  T* data_;
  std::vector<int32_t> words_;
  std::vector<Patch> changes_;
};

}  // namespace dspark
