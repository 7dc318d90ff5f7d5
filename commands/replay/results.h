#pragma once

#include <nlohmann/json.hpp>

#include <mutex>
#include <optional>
#include <string>

#include "commands/experiment/job.h"
#include "commands/replay/tally.h"
#include "commands/reports/run_summary.h"
#include "commands/results/latency_histogram.h"
#include "commands/results/output_folder.h"
#include "commands/results/whole_file.h"

namespace dspark {

/// A replay's figures and files. At any instant, rounds.jsonl holds whole requests, and summary.json is valid and
/// counts the first so many of them. It is marked as partial until `complete`.
class ReplayResults {
 public:
  /// Starts the files, and sets the shutdown hook to `stop`. Without `earlier` requests, this discards what the folder
  /// held. `facts` are the summary's keys that no round changes.
  ReplayResults(const OutputFolder& folder, ShutdownHook& shutdown_hook, Tally earlier, int draft_tokens,
                ResultJson facts);
  ReplayResults(const ReplayResults&) = delete;
  ReplayResults& operator=(const ReplayResults&) = delete;
  ~ReplayResults();

  void add_step(Seconds time, int requests);
  void add_request(const Capture& capture, const RoundTally& rounds, std::string lines);
  /// Replaces these of the facts.
  void update(const ResultJson& facts);

  /// Writes and returns the last summary. `final_facts` are added to it.
  ResultJson complete(const ResultJson& final_facts);
  /// Brings the partial summary up to date, if the disk allows. No file changes afterwards. Any thread may call it.
  void stop(const std::string& reason) noexcept;

 private:
  ResultJson figures() const;

  const OutputFolder& folder_;
  ShutdownHook& shutdown_hook_;
  int draft_tokens_;

  std::mutex mutex_;
  Tally tally_;
  LatencyHistogram latency_;
  RunSummary summary_;
  /// Set for as long as results are being saved.
  std::optional<GrowingFile> rounds_file_;
  Stopwatch since_summary_;
};

}  // namespace dspark
