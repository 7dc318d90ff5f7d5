#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace dspark {

/// The positions in one page of the drafter's own cache.
inline constexpr int kPageTokens = 64;

/// Identifies what one page of a prompt holds. The drafter chains it with the keys before it.
using PageKey = std::array<uint64_t, 2>;

/// A key for each whole page of these tokens. `salt` stands for all else that their taps depend on, such as an adapter
/// or an image. The hash is not cryptographic, so make users who distrust each other tenants of their own.
std::vector<PageKey> page_keys(std::span<const int32_t> tokens, uint64_t salt = 0);

}  // namespace dspark
