#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

namespace dspark::cpu {

inline constexpr int kCacheLine = 64;

/// Zeroed memory for one scope. A thread reuses its blocks, so after the first pass an operation allocates nothing.
class ScratchBlock {
 public:
  explicit ScratchBlock(size_t bytes);
  ScratchBlock(const ScratchBlock&) = delete;
  ScratchBlock& operator=(const ScratchBlock&) = delete;
  ~ScratchBlock();

 protected:
  void* memory() { return lines_.data(); }

 private:
  struct alignas(kCacheLine) CacheLine {
    std::array<std::byte, kCacheLine> bytes;
  };

  static std::vector<std::vector<CacheLine>>& idle_blocks();

  std::vector<CacheLine> lines_;
};

template <class T>
  requires std::is_trivially_copyable_v<T>
class Scratch : ScratchBlock, public std::span<T> {
 public:
  explicit Scratch(int64_t count) : ScratchBlock(count * sizeof(T)), std::span<T>(static_cast<T*>(memory()), count) {}
};

}  // namespace dspark::cpu
