#include "commands/results/summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "commands/results/weight_states.h"

namespace dspark {
namespace {

constexpr size_t kMaxWarnings = 100;
constexpr size_t kWorstRequests = 10;

ResultJson ratio(double numerator, double denominator) {
  return denominator > 0 ? ResultJson(numerator / denominator) : ResultJson();
}

double seconds_of(const RequestCost& cost) { return cost.prefill_s + cost.draft_s + cost.verify_s; }

ResultJson speed_of(const RequestCost& cost) {
  return {{"new_tokens", cost.new_tokens},
          {"tokens_per_second", ratio(cost.new_tokens, seconds_of(cost))},
          {"seconds", {{"prefill", cost.prefill_s}, {"draft", cost.draft_s}, {"verify", cost.verify_s}}},
          {"device_busy", ratio(cost.device_s, seconds_of(cost))},
          {"latency_ms", to_json(cost.draft_steps)},
          {"verify_ms", to_json(cost.verify_steps)}};
}

ResultJson setup_of(ResultJson summary) {
  std::set<ResultJson> models;
  for (ResultJson& rank : summary["hardware"]) models.insert(rank["device"]);
  ResultJson setup{{"ranks", summary["ranks"]},
                   {"device", summary["device"]},
                   {"transport", summary["transport"]},
                   {"hardware", models},
                   {"generate.remote_drafter", summary["experiment"]["generate"]["remote_drafter"]}};
  for (const auto& [key, value] : summary["versions"].items()) setup["versions." + key] = value;
  for (const char* key : {"gpu", "kernels", "max_batch", "cache_tokens", "prefill_rows", "batch_invariant"}) {
    setup[fmt::format("runtime.{}", key)] = summary["experiment"]["runtime"][key];
  }
  return setup;
}

}  // namespace

void RequestCost::add(const RequestCost& other) {
  new_tokens += other.new_tokens;
  round_tokens += other.round_tokens;
  verified_drafts += other.verified_drafts;
  prefill_s += other.prefill_s;
  draft_s += other.draft_s;
  verify_s += other.verify_s;
  device_s += other.device_s;
  draft_steps.add(other.draft_steps);
  verify_steps.add(other.verify_steps);
}

void Summary::add(const FinishedRequest& request) {
  if (request.plain) {
    plain_cost_.add(request.cost);
    ++plain_requests_;
    identical_outputs_ += request.identical ? 1 : 0;
    return;
  }
  rounds_.add_request(request.rounds);
  if (!request.group.empty()) groups_[request.group].add_request(request.rounds.total);
  cost_.add(request.cost);
  inputs_ += request.input;

  const Acceptance& own = request.rounds.total;
  if (own.rounds == 0) return;
  worst_[{own.length(), request.id}] = {{"request", request.id},
                                        {"group", request.group},
                                        {"rounds", own.rounds},
                                        {"acceptance_length", own.length()},
                                        {"text", request.excerpt}};
  if (worst_.size() > kWorstRequests) worst_.erase(std::prev(worst_.end()));
}

void Summary::update(const ResultJson& facts) {
  facts_.update(facts);
  for (const ResultJson& each : facts.value("warnings", ResultJson::array())) {
    const auto warning = each.get<std::string>();
    if (warnings_.size() < kMaxWarnings && std::ranges::count(warnings_, warning) == 0) warnings_.push_back(warning);
  }
}

ResultJson Summary::generation_figures() const {
  ResultJson json = speed_of(cost_);
  json["emitted_per_round"] = ratio(cost_.round_tokens, rounds_.total.rounds);
  json["verified_per_round"] = ratio(cost_.verified_drafts, rounds_.total.rounds);
  json["drafted_share"] = ratio(rounds_.total.rounds, cost_.verify_steps.requests);
  json["drafter_failure"] = nullptr;
  ResultJson& plain = json["plain"];
  if (plain_requests_ == 0 || plain_requests_ < requests()) return json;
  plain = speed_of(plain_cost_);
  plain["speedup"] = ratio(cost_.new_tokens / seconds_of(cost_), plain_cost_.new_tokens / seconds_of(plain_cost_));
  plain["identical_outputs"] = identical_outputs_;
  return json;
}

ResultJson Summary::json() const {
  const int draft_tokens = facts_.at("experiment").at("drafter").at("tokens");
  const bool replays = facts_.at("command") == "replay";
  ResultJson json{{"format_version", kResultFormatVersion}, {"command", nullptr}, {"partial", nullptr}};
  json.update(to_json(rounds_, draft_tokens));
  json["acceptance_by_group"] = ResultJson::object();
  for (const auto& [name, group] : groups_) json["acceptance_by_group"][name] = to_json(group, draft_tokens);
  json["worst_requests"] = ResultJson::array();
  for (const auto& [rank, request] : worst_) json["worst_requests"].push_back(request);
  json.update(replays ? ResultJson{{"latency_ms", to_json(cost_.draft_steps)}} : generation_figures());
  for (const auto& [key, value] : facts_.items()) {
    if (!value.is_null() && json[key].is_null()) json[key] = value;
  }
  json.erase(kWeightStatesKey);
  json["warnings"] = warnings_;
  json["fingerprints"][replays ? "captures" : "prompts"] = fmt::format("{:016x}", inputs_);
  return json;
}

std::string setup_differences(const ResultJson& first, const ResultJson& second) {
  const ResultJson one = setup_of(first);
  const ResultJson other = setup_of(second);
  std::vector<std::string> differences;
  for (const auto& [key, value] : one.items()) {
    if (other.value(key, value) == value) continue;
    differences.push_back(fmt::format("{} {} and {}", key, to_text(value), to_text(other[key])));
  }
  return fmt::to_string(fmt::join(differences, "; "));
}

}  // namespace dspark
