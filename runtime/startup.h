#pragma once

#include <memory>

#include "collectives/rank.h"
#include "runtime/blueprint.h"
#include "runtime/engine.h"

namespace dspark {

/// A rank that is ready to run rounds.
struct StartedRank {
  std::unique_ptr<Blueprint> blueprint;
  std::unique_ptr<Rank> rank;
  int cache_pages = 0;
  std::unique_ptr<Engine> engine;
};

/// Notices a checkpoint that was trained further in place, or another LM head at the same path. With random weights,
/// there are no `files`.
uint64_t checkpoint_fingerprint(const DrafterOptions& options, const WeightFiles* files);

/// Called by every rank. What is cheap to check is checked first, so a bad file is refused before a GPU is touched.
/// Any refusal is an AgreedInputError on all ranks, and no rank times out while another loads.
StartedRank start_rank(const DrafterOptions& options, Communicator& world);

}  // namespace dspark
