#pragma once

#include <fmt/core.h>
#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/stable_hash.h"
#include "kernels/cache.h"
#include "kernels/ops/verification.h"
#include "kernels/weight.h"
#include "model/target/target_options.h"
#include "runtime/drafter/drafter_options.h"
#include "runtime/service/serve_options.h"

namespace dspark {

/// Which drafts are verified: all, or those that pay.
enum class Schedule : uint8_t { kAll, kConfidence };
template <>
inline constexpr std::array kNames<Schedule>{"all", "confidence"};

/// An experiment's `sweep` keys. A list's values take the place of the scalar key of the same name; an empty list
/// leaves that key alone.
struct SweepOptions {
  std::vector<std::filesystem::path> drafters;
  std::vector<int> tokens;
  std::vector<int> window;
  std::vector<WeightFormat> weights;
  std::vector<CacheFormat> kv_cache;
  std::vector<Schedule> schedule;
  std::vector<int> max_batch;
  /// For projections: the target's time for a pass over one row, and what each further row adds.
  std::optional<float> target_step_ms;
  float target_row_ms = 0;

  bool operator==(const SweepOptions&) const = default;
  bool wanted() const { return *this != SweepOptions{}; }
};

struct SamplingOptions {
  float temperature = 0;
  /// The target's.
  Truncation truncation;
  uint64_t seed = 0;
  Verification verification = Verification::kBlock;

  bool samples() const { return temperature >= kLeastTemperature; }
};

struct ReplayOptions {
  std::filesystem::path captures;
  std::filesystem::path index;
  std::optional<int> prompt_tokens;
  /// Whether a bad capture is counted and left out, rather than refused.
  bool skip_bad = false;
  int top_logits = 0;
  /// Whether rounds.jsonl gets the states that the LM head read.
  bool final_hidden = false;
  /// The cost table with which the schedule is simulated.
  std::filesystem::path costs;

  bool inspects() const { return top_logits > 0 || final_hidden; }
};

struct GenerateOptions {
  std::filesystem::path prompts;
  /// In place of those: what a user asks.
  std::vector<std::string> prompt;
  int max_new_tokens = 64;
  /// Default: the target's `eos_token_id`.
  std::optional<std::vector<int>> stop_tokens;
  std::vector<std::string> stop_strings;
  /// Drafts are verified up to the first whose confidence is below this.
  float confidence_threshold = 0;
  Schedule schedule = Schedule::kAll;
  /// The schedule's cost table. Without one, the costs are measured.
  std::filesystem::path costs;
  /// Whether the prompts run a second time, without drafts.
  bool compare_plain = false;
  int top_logits = 0;
  bool captures = false;
  /// The "host:port" of a `dspark serve`, which then drafts in place of `drafter.path`.
  std::string remote_drafter;

  bool has_prompts() const { return !prompts.empty() || !prompt.empty(); }
};

enum class BenchedModel : uint8_t { kDrafter, kTarget };
template <>
inline constexpr std::array kNames<BenchedModel>{"drafter", "target"};

struct BenchOptions {
  BenchedModel model = BenchedModel::kDrafter;
  /// How many of the target's layers run, from the first. Default: all.
  std::optional<int> layers;
  std::vector<int> batch{1, 8};
  std::vector<int> context{1024, 8192};
  int one_rank_of = 1;
  /// Timed rounds per shape.
  int repeats = 100;
  /// The prompt whose precompute is timed. 0: none.
  int prefill_tokens = 8192;
  /// The row counts at which the reductions are timed.
  std::vector<int> collective_rows{7, 56, 448};
  /// Above 1, a lone process times the reductions between this many streams of its GPU.
  int stream_ranks = 1;
};

/// An experiment file, with the command line's overrides applied and its paths made absolute.
struct Experiment {
  DrafterOptions drafter;
  RuntimeOptions runtime;
  TargetOptions target;
  /// Whether the target's own tokenizer code may run.
  bool trust_remote_code = false;
  SamplingOptions sampling;
  ReplayOptions replay;
  GenerateOptions generate;
  SweepOptions sweep;
  BenchOptions bench;
  ServeOptions serve;
  /// The keys that were given a value, and their sections.
  std::set<std::string> given;

  /// For a command whose requests all have the experiment's temperature: a greedy drafter needs less memory.
  DrafterSetup drafter_setup() const {
    DrafterSetup setup{drafter, runtime};
    if (!sampling.samples()) setup.drafter.sampling = DraftSampling::kGreedy;
    return setup;
  }

  /// `plan` is for a replay if there are captures, else for `generate` if there are prompts.
  bool plans_generation() const { return replay.captures.empty() && generate.has_prompts(); }
  bool drafts_remotely() const { return !generate.remote_drafter.empty() && drafter.tokens != 0; }
};

/// Every key, in the file's sections. What is not set and has no default is null.
nlohmann::ordered_json to_json(const Experiment& experiment);

/// Depends on the name, not on the order, so that a request draws the same tokens in any batch and after a resume.
inline uint64_t request_seed(uint64_t seed, const std::string& name) {
  return stable_hash(fmt::format("{}/{}", seed, name));
}

}  // namespace dspark
