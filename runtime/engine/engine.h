#pragma once

#include <memory>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "model/weights/weights.h"
#include "runtime/engine/graph_cache.h"
#include "runtime/engine/kv_cache.h"
#include "runtime/engine/startup.h"

namespace dspark {

/// What a drafter and a target alike hold on one rank. Their passes only enqueue work, and allocate no device memory.
template <class ModelSpec>
class Engine {
 public:
  using Spec = ModelSpec;

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  /// Called by every rank. None times out while another loads.
  template <class Derived>
  static std::unique_ptr<Derived> start(OpenedModel<Spec> model) {
    const Stopwatch loading;
    const std::shared_ptr<Rank> rank = model.rank;
    std::unique_ptr<Derived> derived;
    rank->world().agree([&] {
      Engine& engine = *(derived = std::make_unique<Derived>(model));
      model.files ? engine.load(*model.files) : engine.weights_.randomise(rank->threads());
    });
    Engine& engine = *derived;
    engine.capture();
    logger()->info("the {} is ready in {:.1f} s, with {} of {} per rank and a cache of {} tokens", Spec::kName,
                   loading.elapsed().count(), format_bytes(engine.memory().weights),
                   model.files ? "weights" : "random weights", engine.cache_tokens());
    return derived;
  }

  const Spec& spec() const { return *spec_; }
  Rank& rank() const { return *rank_; }
  const Weights& weights() const { return weights_; }
  KvCache& cache() { return cache_; }
  const KvCache& cache() const { return cache_; }
  int64_t cache_tokens() const { return cache_.pool().tokens(); }

  MemoryUse memory() const {
    MemoryUse use = spec_->memory(cache_tokens());
    use.measured = rank_->device().used_bytes();
    return use;
  }

 protected:
  /// It takes the model's spec, and talks to no other rank.
  explicit Engine(OpenedModel<Spec>& model)
      : spec_(std::move(model.spec)),
        rank_(model.rank),
        arena_(rank_->device()),
        weights_(spec_->weights, rank_->device()),
        cache_(spec_->shape.attention, spec_->cache_format(), model.cache_pages, spec_->cache_limits(),
               rank_->device()) {}

  Arena& arena() { return arena_; }
  const GraphCache& graphs() const { return graphs_; }
  Weights& own_weights() { return weights_; }

  /// Called by every rank.
  void capture() {
    rank_->world().agree([&] {
      graphs_.capture(rank_->device(), captured_shapes(), [this](PassShape shape) { enqueue_captured(shape); });
    });
  }

  virtual void load(const typename Spec::Files& files) { weights_.load(files, rank_->threads()); }

 private:
  virtual std::vector<PassShape> captured_shapes() const = 0;
  virtual void enqueue_captured(PassShape shape) const = 0;

  std::unique_ptr<Spec> spec_;
  std::shared_ptr<Rank> rank_;
  Arena arena_;
  Weights weights_;
  KvCache cache_;
  GraphCache graphs_;
};

}  // namespace dspark
