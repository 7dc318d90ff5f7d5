#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <initializer_list>
#include <string>

#include "commands/results/output_folder.h"

namespace dspark {

/// The summary.json of a run that saves request by request. It is valid at any instant, and marked as partial until
/// `complete`. The caller keeps threads apart.
class RunSummary {
 public:
  /// `figures` gives the keys that requests change, and `facts` follow them. Discards the folder's report.
  RunSummary(const OutputFolder& folder, std::function<ResultJson()> figures, ResultJson facts);

  /// Discards an earlier run: removes its summary, and leaves `results` empty. Needs a folder.
  void start_anew(std::initializer_list<const char*> results) const;
  /// Replaces these of the facts.
  void update(const ResultJson& facts) { facts_.update(facts); }
  void save_partial() const;

  /// Returns the last summary, and writes it unless the run was stopped.
  ResultJson complete() const;
  /// Saves the partial summary with its reason, if the disk allows. Close the growing files first: on a full disk,
  /// that frees the room.
  void stop(const std::string& reason) noexcept;

 private:
  ResultJson json(bool partial) const;

  const OutputFolder& folder_;
  std::function<ResultJson()> figures_;
  ResultJson facts_;
  bool stopped_ = false;
};

}  // namespace dspark
