#pragma once

#include "collectives/rank.h"
#include "model/activations.h"
#include "runtime/blueprint.h"
#include "runtime/drafter.h"

namespace dspark {

/// Fills in the logits and hidden states of one request of the round that just ended. Called by every rank.
void inspect(const Blueprint& blueprint, Rank& rank, const Activations& activations, int request, Draft& draft);

}  // namespace dspark
