#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "commands/captures/capture_set.h"
#include "commands/experiment/experiment.h"
#include "commands/replay/bad_captures.h"

namespace dspark {

/// What a replay has left to do.
struct Workload {
  /// For each capture, whether it has rounds and is not finished.
  std::vector<bool> pending;
  /// The captures that are too short for a round, and the names of the first few.
  int64_t too_short = 0;
  std::vector<std::string> too_short_names;
  BadCaptures bad;

  /// The sum of the pending requests' longest contexts.
  int64_t context_rows = 0;
  /// The longest of them, and its capture.
  int longest_context = 0;
  std::string longest_source;
  /// The cache in which no request would wait for room.
  int64_t cache_tokens = 0;
};

/// Opens each capture that is not `finished`, one at a time, so that a bad one is found before any drafting. With
/// `read_taps`, so is one whose taps are bad.
Workload survey(CaptureSet& captures, const std::vector<bool>& finished, const Experiment& experiment,
                const DrafterConfig& config, bool read_taps = false);

}  // namespace dspark
