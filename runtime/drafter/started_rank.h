#pragma once

#include <memory>

#include "collectives/rank.h"
#include "runtime/drafter/engine.h"
#include "runtime/drafter/shard_spec.h"
#include "runtime/engine/startup.h"

namespace dspark {

/// A rank that is ready to run rounds.
struct StartedRank {
  std::unique_ptr<ShardSpec> spec;
  DrafterInfo info;
  std::unique_ptr<Rank> rank;
  int cache_pages = 0;
  std::unique_ptr<Engine> engine;
};

/// Called by every rank. What is cheap to check is checked first, so a bad file is refused before a GPU is touched.
/// Any refusal is an AgreedInputError on all ranks, and no rank times out while another loads.
StartedRank start_rank(const DrafterOptions& options, Communicator& world);

/// Called by every rank. Refuses all that `start_rank` would before it loads a weight, a lack of memory included.
void check_start(const DrafterOptions& options, Communicator& world);

/// Called by every rank, as LocalDrafter::reload.
void reload(StartedRank& started, const std::filesystem::path& folder);

}  // namespace dspark
