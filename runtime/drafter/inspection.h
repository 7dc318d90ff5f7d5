#pragma once

#include "dspark/drafter.h"
#include "runtime/drafter/drafter_engine.h"

namespace dspark {

/// Fills in the logits and hidden states of one request of the round that just ended. Called by every rank.
void inspect(const DrafterEngine& engine, int request, Draft& draft);

}  // namespace dspark
