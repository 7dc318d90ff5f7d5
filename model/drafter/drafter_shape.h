#pragma once

#include "model/drafter/drafter_config.h"
#include "model/weights/shard.h"

namespace dspark {

/// The drafter's sizes on one rank, padded as they lie in memory.
struct ShardShape {
  ShardShape(const DrafterConfig& config, Shard shard, WeightFormat weights)
      : ranks(shard.ranks),
        format(weights),
        heads(shard.heads(config.mla.heads)),
        mlp(shard.part(config.mlp, weights)),
        vocabulary(shard.part(config.vocabulary)),
        tap_columns(shard.part(config.taps() * padded(config.tap_width), weights)),
        hidden(padded(config.hidden)),
        tap_width(padded(config.tap_width)),
        mla(padded(config.mla, heads)),
        value_padding(padding_before(heads.begin * mla.value_dim, weights)) {}

  int cache_row() const { return mla.latent_rank + mla.rope_dim; }

  int ranks;
  WeightFormat format;
  Range heads;
  Range mlp;
  Range vocabulary;
  /// Of a row of padded taps: the context projection is split by input.
  Range tap_columns;
  int hidden;
  int tap_width;
  MlaShape mla;
  /// The zero columns before o_proj's first head.
  int value_padding;
};

}  // namespace dspark
