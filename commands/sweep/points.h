#pragma once

#include <string>
#include <vector>

#include "commands/experiment/experiment.h"

namespace dspark {

inline constexpr size_t kMaxSweepPoints = 256;

/// One combination of a sweep's values.
struct SweepPoint {
  /// Such as "tokens-5_weights-fp8", with the keys that are swept. It names the point's folder.
  std::string name;
  /// With those values in its scalar keys, and no sweep.
  Experiment experiment;
};

/// Every combination, in the order of the lists; the draft count changes fastest. Refuses a repeated value, and too
/// many.
std::vector<SweepPoint> sweep_points(const Experiment& experiment);

}  // namespace dspark
