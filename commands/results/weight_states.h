#pragma once

#include <string>
#include <vector>

#include "commands/experiment/result_json.h"

// How `--resume` notices a change of weights that a fingerprint's samples miss.
namespace dspark {

/// Where a journal's facts have the states. The summary leaves them out.
inline constexpr const char* kWeightStatesKey = "weight_files";

/// The stamp of each weight file of the `experiment`'s models and, unless the model is too large, a hash of its bytes.
ResultJson weight_states(const ResultJson& experiment);

/// Refuses a file whose hash has changed. Returns a warning for each that has another stamp and no hash.
std::vector<std::string> check_weight_states(const ResultJson& earlier, const ResultJson& now);

}  // namespace dspark
