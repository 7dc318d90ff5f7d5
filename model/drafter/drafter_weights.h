#pragma once

#include "model/drafter/drafter_shape.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// The drafter's tensors, as published, and what one rank keeps of each. For the certified argmax, that includes
/// "coarse_lm_head" and "coarse_markov_w2". Refuses a format that the model's sizes do not allow.
WeightTable drafter_weights(const DrafterConfig& config, const ShardShape& shape, bool certified_argmax);

}  // namespace dspark
