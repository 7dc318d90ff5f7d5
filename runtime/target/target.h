#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/target/target_engine.h"

namespace dspark {

/// This rank's shard of a target, with its requests. Every rank of `world` makes the same calls with the same values,
/// the constructor included, and gets the same replies.
class Target {
 public:
  /// Some more tokens of an open request, at least one and all in the vocabulary.
  struct SequenceInput {
    int request = 0;
    std::span<const int32_t> tokens;
    /// Of sampled drafts, as a Draft has them. Only rank 0 needs these.
    std::span<const float> probabilities;
  };

  /// Bad files and settings throw an AgreedInputError on every rank.
  Target(const TargetSetup& setup, Communicator& world);

  const TargetShardSpec& spec() const { return *spec_; }
  const Platform& platform() const { return rank_->platform(); }
  int64_t cache_tokens() const { return int64_t{cache_pages_} * kPageSize; }
  MemoryUse memory() const;

  /// Starts a request with room for so many tokens, rejected drafts included, if the batch and the cache have it now.
  std::optional<int> open(int tokens, uint64_t seed);
  void close(int request);

  /// Runs pieces of prompts, which in whole blocks take no more than the shard spec's `prompt_blocks`.
  std::vector<TargetReply> prefill(std::span<const SequenceInput> inputs) { return run(inputs, true); }
  /// Runs each request's anchor and the drafts after it, if any, and keeps the drafts that it accepts.
  std::vector<TargetReply> verify(std::span<const SequenceInput> inputs) { return run(inputs, false); }

  /// Replaces the weights with those in `folder`, in place, so the captured passes stay valid. Open requests keep the
  /// state that they have. A checkpoint of another model is refused before anything changes; after one with a damaged
  /// value, reload another.
  void reload(const std::filesystem::path& folder);

  /// For benchmarks.
  Rank& rank() const { return *rank_; }
  const TargetEngine& engine() const { return *engine_; }

 private:
  struct Sequence : CachedSequence {
    uint64_t seed = 0;
  };

  std::unique_ptr<WeightFiles> open_files(const std::filesystem::path& folder) const;
  std::vector<TargetReply> run(std::span<const SequenceInput> inputs, bool prompts);

  Communicator& world_;
  std::unique_ptr<TargetShardSpec> spec_;
  std::unique_ptr<Rank> rank_;
  int cache_pages_ = 0;
  std::unique_ptr<TargetEngine> engine_;
  PagePool pool_{0, {}};
  /// A request's id is its place here, and that of its recurrent state.
  std::vector<std::optional<Sequence>> sequences_;
};

}  // namespace dspark
