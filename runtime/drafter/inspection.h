#pragma once

#include "collectives/rank.h"
#include "dspark/drafter.h"
#include "model/drafter/activations.h"
#include "model/drafter/draft_vocabulary.h"
#include "runtime/drafter/shard_spec.h"

namespace dspark {

/// Fills in the probabilities, logits and hidden states of one request of the round that just ended, as far as the
/// options ask for them. Called by every rank.
void inspect(const ShardSpec& spec, Rank& rank, const Activations& activations, const DraftVocabulary& draft_vocabulary,
             int request, float temperature, Draft& draft);

}  // namespace dspark
