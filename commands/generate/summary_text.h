#pragma once

#include <string>

#include "commands/experiment/result_json.h"

namespace dspark {

/// The figures of `generate`'s summary.json, as a few lines for people.
std::string generation_text(const ResultJson& summary);

}  // namespace dspark
