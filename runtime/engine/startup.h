#pragma once

#include <filesystem>
#include <memory>

#include "collectives/rank.h"
#include "model/weights/weight_files.h"
#include "runtime/engine/drafter_options.h"
#include "runtime/engine/memory_use.h"

namespace dspark {

/// Notices a checkpoint that was trained further in place, or another LM head at the same path. With random weights,
/// there are no `files`.
uint64_t checkpoint_fingerprint(const std::filesystem::path& folder, const WeightFiles* files);
[[noreturn]] void refuse_other_model(const std::filesystem::path& folder);

// Steps of any model's start, which every rank takes together.
void check_same_checkpoint(const std::filesystem::path& folder, const WeightFiles* files, Communicator& world);
std::unique_ptr<Rank> open_rank(const DrafterOptions& options, ReductionLimits limits, Communicator& world);
/// The cache that is asked for and that every rank can hold, beside what is `fixed`.
int agree_on_pages(const DrafterOptions& options, const MemoryUse& fixed, int64_t bytes_per_token, const Rank& rank);

}  // namespace dspark
