#pragma once

#include "commands/schedule/cost_table.h"
#include "dspark/drafter.h"
#include "runtime/target/target.h"

namespace dspark {

/// Times each shape of the target's passes with the drafter's step after it, with a batch's contexts spread over these,
/// as far as the cache has room. Every rank calls it while no request is open, and gets its own times.
CostTable time_passes(Target& target, Drafter& drafter, Range contexts);

}  // namespace dspark
