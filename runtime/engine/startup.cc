#include "runtime/engine/startup.h"

#include <algorithm>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/stable_hash.h"
#include "base/units.h"

namespace dspark {
namespace {

/// The pages that this rank is asked for and can hold.
int affordable_pages(const DrafterOptions& options, const MemoryUse& fixed, int64_t bytes_per_token, const Rank& rank) {
  // Left for graphs, the libraries' code, and on the CPU everything else.
  constexpr int64_t kHeadroomBytes = 400'000'000;
  const int64_t available = rank.device().free_bytes() / rank.topology().memory_sharers(rank.world().rank());
  const int64_t working = fixed.cache + fixed.workspace + kHeadroomBytes;
  // A target may have no layer that needs a cache.
  const int64_t page_bytes = std::max<int64_t>(kPageSize * bytes_per_token, 1);
  const int64_t room = (available - fixed.weights - working) / page_bytes;

  const int64_t wanted = options.cache_pages();
  const int64_t least = options.cache_tokens ? wanted : ceil_div(options.least_cache_tokens, kPageSize);
  if (room < least) {
    const char* usual_advice = room > 0 && options.cache_tokens
                                   ? "lower runtime.cache_tokens"
                                   : "use more GPUs, or lower runtime.max_batch and runtime.prefill_rows";
    refuse("a rank needs {} for weights, {} for {} cache tokens and {} to work in, but has {} free; {}",
           format_bytes(fixed.weights), format_bytes(least * page_bytes), least * kPageSize, format_bytes(working),
           format_bytes(available), options.memory_advice.empty() ? usual_advice : options.memory_advice);
  }
  const SparedMemory& spared = options.spared;
  const int64_t reserve = spared.fixed_bytes > 0 ? spared.fixed_bytes + kHeadroomBytes : 0;
  const int64_t shared_room =
      (available - fixed.weights - working - reserve) / (page_bytes + kPageSize * spared.bytes_per_token);
  return static_cast<int>(std::min(wanted, std::max(shared_room, least)));
}

}  // namespace

uint64_t checkpoint_fingerprint(const std::filesystem::path& folder, const WeightFiles* files) {
  StableHash hash;
  hash.add(MappedFile(folder / "config.json").bytes());
  if (files != nullptr) hash.add(std::to_string(files->fingerprint()));
  return hash.value();
}

void check_same_checkpoint(const std::filesystem::path& folder, const WeightFiles* files, Communicator& world) {
  const std::vector<uint64_t> prints = world.gather_value(checkpoint_fingerprint(folder, files), Patience::kWhileAlive);
  const auto other = std::ranges::find_if(prints, [&](uint64_t print) { return print != prints[0]; });
  if (other != prints.end()) {
    throw AgreedInputError(fmt::format("ranks 0 and {} read different checkpoints; give every host the same files",
                                       other - prints.begin()));
  }
}

void refuse_other_model(const std::filesystem::path& folder) {
  refuse("{} describes another model than the one that is running; only weights can be reloaded",
         (folder / "config.json").string());
}

std::unique_ptr<Rank> open_rank(const DrafterOptions& options, ReductionLimits limits, Communicator& world) {
  return std::make_unique<Rank>(RankOptions{options.device, options.collectives, options.kernels, options.timeout,
                                            limits, options.batch_invariant, options.gpu},
                                world);
}

int agree_on_pages(const DrafterOptions& options, const MemoryUse& fixed, int64_t bytes_per_token, const Rank& rank) {
  int pages = 0;
  rank.world().agree([&] { pages = affordable_pages(options, fixed, bytes_per_token, rank); });
  return std::ranges::min(rank.world().gather_value(pages));
}

}  // namespace dspark
