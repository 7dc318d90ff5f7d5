#pragma once

#include "model/layers/attention.h"
#include "model/target/target_config.h"
#include "model/target/target_options.h"
#include "model/weights/shard.h"

namespace dspark {

/// The target's sizes on one rank, padded as they lie in memory.
struct TargetShape {
  TargetShape(const TargetConfig& config, Shard place, const TargetOptions& options)
      : shard(place),
        attention_format(options.attention_format()),
        hidden(padded(config.hidden)),
        attention(config.attention, shard, attention_format, cache_layout(config)),
        kda(config.kda, shard, {attention_format, options.overlap_gates, options.forget_gate == ForgetGate::kLowRank}),
        mlp(shard.part(config.mlp)),
        moe(config.moe, shard),
        vocabulary(shard.part(config.vocabulary)) {}

  Shard shard;
  WeightFormat attention_format;
  int hidden;
  AttentionShard attention;
  KdaShard kda;
  Range mlp;
  MoeShard moe;
  Range vocabulary;

 private:
  static CacheLayout cache_layout(const TargetConfig& config) {
    std::vector<CacheLayout::Layer> layers;
    for (int l = 0; l < config.depth(); ++l) {
      if (!config.layers[l].kda) layers.push_back({l, {.causal = true}});
    }
    return CacheLayout(std::move(layers));
  }
};

}  // namespace dspark
