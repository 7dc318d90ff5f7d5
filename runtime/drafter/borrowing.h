#pragma once

#include "kernels/device.h"
#include "runtime/drafter/shard_spec.h"

namespace dspark {

/// Points the shard spec's embedding and LM head at the caller's, where its options lend them. Refuses rows that the
/// kernels cannot read in place.
void borrow_weights(ShardSpec& spec);

/// Refuses lent rows that are not in the device's memory.
void check_borrowed_memory(const DrafterOptions& options, const Device& device);

}  // namespace dspark
