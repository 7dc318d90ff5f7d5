#pragma once

#include "model/target/target_config.h"
#include "model/target/target_options.h"
#include "model/weights/shard.h"

namespace dspark {

/// A KDA layer's sizes on one rank.
struct KdaShape {
  KdaShape(const KdaConfig& config, Shard shard, const TargetOptions& options)
      : heads(shard.heads(config.heads)),
        channels{heads.begin * config.width, heads.end * config.width},
        padding(padding_before(channels.begin, options.attention_format())),
        overlap_gates(options.overlap_gates),
        low_rank_gate(!config.full_rank_gate),
        low_rank_forget(options.forget_gate == ForgetGate::kLowRank),
        gate{0, low_rank_gate ? config.width : channels.size()},
        beta{gate.end, gate.end + padded(heads)},
        forget{beta.end, beta.end + (low_rank_forget ? config.width : channels.size())} {}

  Range heads;
  /// Of the queries, as of the keys, the values and the gates.
  Range channels;
  /// The zero columns before o_proj's first head.
  int padding;
  bool overlap_gates;

  /// One GEMM gives all three gates, in these columns. Of a low-rank gate it gives the latent.
  bool low_rank_gate;
  bool low_rank_forget;
  Range gate;
  Range beta;
  Range forget;
};

/// The target's sizes on one rank, padded as they lie in memory.
struct TargetShape {
  TargetShape(const TargetConfig& config, Shard place, const TargetOptions& options)
      : shard(place),
        attention_format(options.attention_format()),
        hidden(padded(config.hidden)),
        mla_heads(shard.heads(config.mla.heads)),
        mla(padded(config.mla, mla_heads)),
        value_padding(padding_before(mla_heads.begin * mla.value_dim, attention_format)),
        kda(config.kda, shard, options),
        mlp(shard.part(config.mlp)),
        experts(shard.heads(config.moe.experts)),
        shared(shard.part(config.moe.shared_width)),
        latent(shard.part(config.moe.latent)),
        vocabulary(shard.part(config.vocabulary)) {}

  Shard shard;
  WeightFormat attention_format;
  int hidden;
  Range mla_heads;
  MlaShape mla;
  /// The zero columns before the first head of MLA's o_proj.
  int value_padding;
  KdaShape kda;
  Range mlp;
  /// A rank holds whole experts, so that their tensors load as they are stored.
  Range experts;
  Range shared;
  /// Of the inputs of `routed_expert_up_proj`.
  Range latent;
  Range vocabulary;
};

}  // namespace dspark
