#pragma once

#include <cstddef>
#include <span>

#include "dspark/prefix.h"

namespace dspark {

/// xxHash, in 128 bits.
PageKey hash_page(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace dspark
