#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"
#include "kernels/ops/add_norm.h"
#include "model/layers/attention.h"
#include "model/weights/shard.h"

// What a drafter and a target are refused for, in the same words. `folder` is the model's.
namespace dspark {

/// The share that a rank of the job holds. With `one_rank_of` above 1, that is the largest of so many.
inline Shard share_of(Shard place, int one_rank_of) {
  if (one_rank_of == 1) return place;
  if (place.ranks > 1) refuse("bench.one_rank_of is {}, which needs a job of one rank", one_rank_of);
  return {one_rank_of - 1, one_rank_of};
}

/// Every rank needs at least one of them.
inline void check_enough(int count, std::string_view things, Shard shard, const std::filesystem::path& folder) {
  if (shard.ranks <= count) return;
  refuse("{} has {} {}, too few for {} ranks; start at most {}", folder.string(), count, things, shard.ranks, count);
}

inline void check_gpu_limit(std::string_view what, int width, int most, const std::filesystem::path& folder) {
  if (width <= most) return;
  refuse("{}: {} is {}, but the GPU kernels take at most {}; set runtime.device to cpu",
         (folder / "config.json").string(), what, width, most);
}

inline void check_gpu_limits_of(const AttentionShard& attention, int hidden, const std::filesystem::path& folder) {
  for (const auto& [name, width, most] : attention.gpu_limits()) check_gpu_limit(name, width, most, folder);
  check_gpu_limit("hidden_size", hidden, kMaxNormWidth, folder);
}

}  // namespace dspark
