#include "commands/replay/results.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace dspark {

ReplayResults::ReplayResults(const OutputFolder& folder, ShutdownHook& shutdown_hook, Tally earlier, int draft_tokens,
                             ResultJson facts)
    : folder_(folder),
      shutdown_hook_(shutdown_hook),
      draft_tokens_(draft_tokens),
      tally_(std::move(earlier)),
      summary_(folder, std::bind_front(&ReplayResults::figures, this), std::move(facts)) {
  if (!folder_.wanted()) return;
  if (tally_.all.total.requests == 0) summary_.start_anew({kRoundsFile});
  rounds_file_.emplace(folder_ / kRoundsFile);
  summary_.save_partial();
  shutdown_hook_.set([this](const std::string& reason) { stop(reason); });
}

ReplayResults::~ReplayResults() { shutdown_hook_.set(nullptr); }

void ReplayResults::add_step(Seconds time, int requests) {
  const std::scoped_lock lock(mutex_);
  latency_.add(time, requests);
}

void ReplayResults::add_request(const Capture& capture, const RoundTally& rounds, std::string lines) {
  constexpr Seconds kSummaryEvery{1};
  const std::scoped_lock lock(mutex_);
  if (rounds_file_) rounds_file_->append(std::move(lines));
  tally_.add(capture, rounds);
  if (rounds_file_ && (tally_.all.total.requests == 1 || since_summary_.elapsed() >= kSummaryEvery)) {
    summary_.save_partial();
    since_summary_ = {};
  }
}

void ReplayResults::update(const ResultJson& facts) {
  const std::scoped_lock lock(mutex_);
  summary_.update(facts);
}

ResultJson ReplayResults::complete(const ResultJson& final_facts) {
  const std::scoped_lock lock(mutex_);
  rounds_file_.reset();
  summary_.update(final_facts);
  return summary_.complete();
}

void ReplayResults::stop(const std::string& reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!rounds_file_) return;
  rounds_file_.reset();
  summary_.stop(reason);
  spdlog::info("{} holds {} finished requests; --resume continues from them", (folder_ / kRoundsFile).string(),
               tally_.all.total.requests);
}

ResultJson ReplayResults::figures() const {
  ResultJson json = to_json(tally_.all, draft_tokens_);
  ResultJson& groups = json["acceptance_by_group"] = ResultJson::object();
  for (const auto& [name, group] : tally_.groups) groups[name] = to_json(group, draft_tokens_);
  json["latency_ms"] = to_json(latency_);
  json["fingerprints"]["captures"] = tally_.fingerprint_text();
  return json;
}

}  // namespace dspark
