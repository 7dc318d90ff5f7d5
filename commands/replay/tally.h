#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "commands/captures/capture.h"
#include "commands/results/acceptance.h"

namespace dspark {

/// The finished requests of a replay.
struct Tally {
  RoundTally all;
  std::map<std::string, Acceptance> groups;
  /// Of their captures, in any order.
  uint64_t fingerprint = 0;

  void add(const Capture& capture, const RoundTally& rounds);
  std::string fingerprint_text() const;
};

}  // namespace dspark
