#include <nlohmann/json.hpp>

#include "base/units.h"
#include "commands/generate/preparation.h"
#include "commands/plan/command.h"
#include "commands/plan/gpu_overhead.h"
#include "commands/reports/text_table.h"
#include "runtime/drafter/drafter_spec.h"
#include "runtime/engine/startup.h"

namespace dspark {
namespace {

ResultJson to_json(const TargetShape& shape, const MemoryUse& use) {
  const bool has_mla = std::holds_alternative<MlaShard>(shape.attention.kind);
  ResultJson json{{"kda_heads", to_json(shape.kda.heads)},
                  {has_mla ? "mla_heads" : "gqa_heads", to_json(shape.attention.heads())},
                  {"experts", to_json(shape.moe.experts)},
                  {"vocabulary", to_json(shape.vocabulary)}};
  json.update(planned_bytes(use));
  return json;
}

}  // namespace

void plan_generation(const Experiment& experiment, int ranks, ResultJson& json) {
  if (experiment.drafts_remotely() && experiment.drafter.path.empty()) {
    refuse(
        "plan does not ask generate.remote_drafter for its shape; set drafter.path to a folder with its config.json");
  }
  const Preparation prepared(experiment);
  Tokenizer tokenizer(experiment.drafter.target, prepared.target.vocabulary, experiment.trust_remote_code);
  const TargetSetup setup = prepared.target_setup(read_prompts(experiment.generate, prepared.target, tokenizer));
  const RuntimeOptions& options = setup.runtime;
  const int64_t cache_tokens = options.tokens_in_cache_pages();
  json["max_batch"] = options.max_batch;
  json["cache_tokens"] = cache_tokens;

  TextTable table({"rank", "heads", "KDA heads", "experts", "weights", "cache and states", "workspace", "drafter",
                   "CUDA", "total"});
  for (int rank = 0; rank < ranks; ++rank) {
    const TargetSpec target(setup, prepared.target, {rank, ranks});
    if (options.device == DeviceKind::kCuda) target.check_gpu_limits();
    const MemoryUse use = target.memory(cache_tokens);
    std::vector<ReductionLimits> groups{target.reduction_limits()};
    MemoryUse drafter_use;
    if (setup.drafts > 0 && !experiment.drafts_remotely()) {
      const DrafterSpec drafter(prepared.drafter_setup(options), *prepared.drafter_config, {rank, ranks});
      if (options.device == DeviceKind::kCuda) drafter.check_gpu_limits();
      drafter_use = drafter.memory(drafter.setup.runtime.tokens_in_cache_pages());
      groups.push_back(drafter.reduction_limits());
    }
    const int64_t overhead = gpu_overhead(options, joint_limits(groups), ranks);
    const int64_t total = use.total() + drafter_use.total() + overhead;

    table.add({std::to_string(rank), to_text(target.shape.attention.heads()), to_text(target.shape.kda.heads),
               to_text(target.shape.moe.experts), format_bytes(use.weights), format_bytes(use.cache),
               format_bytes(use.workspace), format_bytes(drafter_use.total()), format_bytes(overhead),
               format_bytes(total)});
    json["shards"].push_back({{"target", to_json(target.shape, use)},
                              {"drafter", planned_bytes(drafter_use)},
                              {"cuda_bytes", overhead},
                              {"total_bytes", total}});
  }
  fmt::print("For `generate`, with a batch of {} and a cache of {} tokens:\n{}", options.max_batch, cache_tokens,
             table.text());
}

}  // namespace dspark
