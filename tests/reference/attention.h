#pragma once

#include <span>

#include "tests/reference/config.h"
#include "tests/reference/matrix.h"
#include "tests/reference/weights.h"

namespace dspark::reference {

/// What a layer's MLA or GQA adds to a block's rows. Both inputs are normed, and the context starts at position 0.
/// In float64, MLA expands keys and values for each head, as its trainer does. In any other precision it is absorbed,
/// since that decides what is quantised.
Matrix attention(const Config& config, const Weights& weights, int layer, const Matrix& context, const Matrix& block,
                 std::span<const int> block_positions);

}  // namespace dspark::reference
