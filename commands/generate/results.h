#pragma once

#include <nlohmann/json.hpp>

#include <mutex>
#include <optional>
#include <string>

#include "commands/captures/capture_writer.h"
#include "commands/experiment/job.h"
#include "commands/generate/generation.h"
#include "commands/reports/run_summary.h"
#include "commands/results/acceptance.h"
#include "commands/results/output_folder.h"

namespace dspark {

/// The figures and files of `generate`. At any instant the files hold whole requests, and summary.json is valid. It is
/// marked as partial until `complete`.
class GenerateResults {
 public:
  /// The names to claim in the output folder.
  static std::vector<std::string> files(const GenerateOptions& options);
  /// Refuses prompts whose captures would replace a file of the user's.
  static void check_captures(const OutputFolder& folder, std::span<const Prompt> prompts);

  /// Starts the files anew, and sets the shutdown hook to `stop`. `facts` are the summary's keys that no request
  /// changes.
  GenerateResults(const OutputFolder& folder, ShutdownHook& shutdown_hook, const GenerateOptions& options,
                  const TargetShardSpec& target, ResultJson facts);
  GenerateResults(const GenerateResults&) = delete;
  GenerateResults& operator=(const GenerateResults&) = delete;
  ~GenerateResults();

  void add(const Prompt& prompt, const Completion& completion);

  /// Writes and returns the last summary. `final_figures` are the keys that only a whole run has.
  ResultJson complete(ResultJson final_figures);
  /// Brings the partial summary up to date, if the disk allows. No file changes afterwards. Any thread may call it.
  void stop(const std::string& reason) noexcept;

 private:
  struct Files {
    explicit Files(const OutputFolder& folder);

    GrowingFile outputs;
    GrowingFile rounds;
    std::optional<CaptureWriter> captures;
  };

  ResultJson figures() const;

  const OutputFolder& folder_;
  ShutdownHook& shutdown_hook_;
  int draft_tokens_;
  float confidence_threshold_;

  std::mutex mutex_;
  RoundTally acceptance_;
  ResultJson final_figures_ = ResultJson::object();
  RunSummary summary_;
  /// Set for as long as results are being saved.
  std::unique_ptr<Files> files_;
};

/// `new_tokens`, `tokens_per_second`, `seconds`, `latency_ms` and `verify_ms`.
ResultJson to_json(const GenerationReport& report);

}  // namespace dspark
