#include "runtime/engine/page_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace dspark {

PageKey hash_page(std::span<const std::byte> bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.low64, hash.high64};
}

std::vector<PageKey> page_keys(std::span<const int32_t> tokens, uint64_t salt) {
  std::vector<PageKey> keys;
  for (; tokens.size() >= kPageTokens; tokens = tokens.subspan(kPageTokens)) {
    keys.push_back(hash_page(std::as_bytes(tokens.first(kPageTokens)), salt));
  }
  return keys;
}

}  // namespace dspark
