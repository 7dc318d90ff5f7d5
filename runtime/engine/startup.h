#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "collectives/rank.h"
#include "model/weights/shard.h"
#include "model/weights/weight_files.h"
#include "runtime/engine/memory_use.h"
#include "runtime/engine/runtime_options.h"

// How any model starts: it is opened, placed on a rank, perhaps beside another, and loaded into an Engine. All ranks
// take each step together, and any refusal is an AgreedInputError on all of them.
namespace dspark {

/// Notices a checkpoint that was trained further in place, or another LM head at the same path. With random weights,
/// there are no `files`.
uint64_t checkpoint_fingerprint(const std::filesystem::path& folder, const WeightFiles* files);
void check_same_checkpoint(const std::filesystem::path& folder, const WeightFiles* files, Communicator& world);

std::unique_ptr<Rank> open_rank(const RuntimeOptions& options, ReductionLimits limits, Communicator& world);
ReductionLimits joint_limits(std::span<const ReductionLimits> models);

struct MemoryDemand {
  const RuntimeOptions* options = nullptr;
  /// With an empty cache.
  MemoryUse fixed;
  int64_t bytes_per_token = 0;
};

/// The pages of each model's cache that every rank can hold. Where memory is short, the caches shrink to one size.
std::vector<int> agree_on_pages(std::span<const MemoryDemand> models, const Rank& rank);

/// A model whose config and files have been checked, which is cheap: a bad file is refused before a GPU is touched.
template <class Spec>
struct OpenedModel {
  OpenedModel(const typename Spec::Setup& setup, Communicator& world) {
    world.agree([&] {
      spec = std::make_unique<Spec>(setup, Spec::read_config(setup.folder()), Shard{world.rank(), world.size()});
      if (!setup.has_random_weights()) files = spec->open_files(setup.folder());
    });
    check_same_checkpoint(setup.folder(), files.get(), world);
  }

  std::unique_ptr<Spec> spec;
  std::unique_ptr<typename Spec::Files> files;
  // Once it is placed.
  std::shared_ptr<Rank> rank;
  int cache_pages = 0;
};

/// Gives the models one rank, with one stream and one group, and divides its memory between them. The first model's
/// options choose the device.
template <class... Specs>
void place(Communicator& world, OpenedModel<Specs>&... models) {
  const std::array options{&models.spec->setup.runtime...};
  const std::shared_ptr rank =
      open_rank(*options[0], joint_limits(std::array{models.spec->reduction_limits()...}), world);
  world.agree([&] { (models.spec->fit_to(*rank), ...); });
  const std::vector<int> pages =
      agree_on_pages(std::array{MemoryDemand{&models.spec->setup.runtime, models.spec->memory(0),
                                             models.spec->cache_bytes_per_token()}...},
                     *rank);
  size_t next = 0;
  ((models.rank = rank, models.cache_pages = pages[next++]), ...);
}

/// Opens a model, and places it on a rank of its own.
template <class Spec>
OpenedModel<Spec> place_alone(const typename Spec::Setup& setup, Communicator& world) {
  OpenedModel<Spec> model(setup, world);
  place(world, model);
  return model;
}

}  // namespace dspark
