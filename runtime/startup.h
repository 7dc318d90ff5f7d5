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

/// Called by every rank. What is cheap to check is checked first, so a bad file is refused before a GPU is touched.
/// Any refusal is an AgreedInputError on all ranks, and no rank times out while another loads.
StartedRank start_rank(const DrafterOptions& options, Communicator& world);

}  // namespace dspark
