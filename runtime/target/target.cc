#include "runtime/target/target.h"

#include <algorithm>

#include "base/log.h"
#include "base/units.h"
#include "model/target/target_weights.h"
#include "runtime/engine/startup.h"

namespace dspark {

// What is cheap to check is checked first, so a bad file is refused before a GPU is touched.
Target::Target(const TargetSetup& setup, Communicator& world) : world_(world), sequences_(setup.runtime.max_batch) {
  const std::filesystem::path& folder = setup.runtime.target;
  world.agree([&] {
    spec_ = std::make_unique<TargetShardSpec>(setup, read_target_config(folder), Shard{world.rank(), world.size()});
  });
  const std::unique_ptr<WeightFiles> files = setup.options.random_weights ? nullptr : open_files(folder);

  rank_ = open_rank(setup.runtime, spec_->reduction_limits(), world);
  world.agree([&] {
    if (platform().device == DeviceKind::kCuda) spec_->check_gpu_limits();
  });
  cache_pages_ = agree_on_pages(setup.runtime, spec_->memory(0), spec_->cache_bytes_per_token(), *rank_);
  pool_ = PagePool(cache_pages_, {});

  const Stopwatch loading;
  world.agree([&] {
    engine_ = std::make_unique<TargetEngine>(*spec_, *rank_, cache_pages_);
    files ? engine_->weights().load(*files, rank_->threads()) : engine_->weights().randomise(rank_->threads());
  });
  world.agree([&] { engine_->capture_passes(); });
  logger()->info("the target is ready in {:.1f} s, with {} of {} per rank and a cache of {} tokens",
                 loading.elapsed().count(), format_bytes(memory().weights), files ? "weights" : "random weights",
                 cache_tokens());
}

std::unique_ptr<WeightFiles> Target::open_files(const std::filesystem::path& folder) const {
  std::unique_ptr<WeightFiles> files;
  world_.agree([&] {
    if (read_target_config(folder) != spec_->config) refuse_other_model(folder);
    files = std::make_unique<WeightFiles>(open_target_files(spec_->weights, spec_->config, spec_->shape, folder));
  });
  check_same_checkpoint(folder, files.get(), world_);
  return files;
}

void Target::reload(const std::filesystem::path& folder) {
  const std::unique_ptr<WeightFiles> files = open_files(folder);
  rank_->device().activate();
  world_.agree([&] { engine_->weights().load(*files, rank_->threads()); });
}

MemoryUse Target::memory() const {
  MemoryUse use = spec_->memory(cache_tokens());
  use.measured = rank_->device().used_bytes();
  return use;
}

std::optional<int> Target::open(int tokens, uint64_t seed) {
  if (tokens > spec_->setup.runtime.least_cache_tokens)
    fail("a request of {} tokens is longer than was planned for", tokens);
  const auto place = std::ranges::find_if(sequences_, [](const auto& sequence) { return !sequence; });
  Sequence sequence{{}, seed};
  if (place == sequences_.end() || !pool_.grow(sequence, tokens)) return std::nullopt;
  *place = std::move(sequence);
  return static_cast<int>(place - sequences_.begin());
}

void Target::close(int request) {
  pool_.release(sequences_.at(request).value());
  sequences_[request].reset();
}

std::vector<TargetReply> Target::run(std::span<const SequenceInput> inputs, bool prompts) {
  TargetPlan plan{.prompts = prompts};
  for (const SequenceInput& input : inputs) {
    const Sequence& sequence = sequences_.at(input.request).value();
    const int64_t end = sequence.length + std::ssize(input.tokens);
    if (end > pool_.room(sequence)) fail("a request has outgrown its {} tokens", pool_.room(sequence));
    // Keyed by the first position that the pass decides, so no draw is used twice. A drafter's come from stream 0.
    const uint64_t key = random_bits(random_bits(sequence.seed, 1), prompts ? end : sequence.length + 1);
    plan.pieces.push_back({input.tokens, sequence.length, input.request, key, &sequence, input.probabilities});
  }
  rank_->device().activate();
  std::vector<TargetReply> replies = engine_->run(plan);
  // This is all of the cache's rollback: the next pass overwrites the rejected rows.
  for (size_t i = 0; i < inputs.size(); ++i) sequences_[inputs[i].request]->length += replies[i].kept;
  return replies;
}

}  // namespace dspark
