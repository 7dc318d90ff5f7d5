#pragma once

#include "kernels/device.h"
#include "model/weights/weights.h"
#include "runtime/drafter/drafter_spec.h"

// The embedding and the LM head that a caller lends, in the three steps of a start.
namespace dspark {

/// Keeps them from being loaded. Refuses rows that are not those which the rank needs.
void mark_lent_weights(DrafterSpec& spec);

/// Points the spec at those that the device's kernels can read in place. Refuses those that it cannot even copy.
void borrow_where_possible(DrafterSpec& spec, const Device& device);

/// Copies the others, rounded to bf16.
void copy_lent_rows(const DrafterSpec& spec, const Weights& weights, Device& device, int threads);

}  // namespace dspark
