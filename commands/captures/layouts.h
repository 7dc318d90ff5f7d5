#pragma once

#include <filesystem>
#include <memory>

#include "commands/captures/capture.h"
#include "model/drafter/drafter_config.h"

namespace dspark {

/// The reader for what lies at `path`. For anything else, a refusal says what it seems to be and what is expected.
std::unique_ptr<CaptureLayout> open_layout(const std::filesystem::path& path, const DrafterConfig& config);

}  // namespace dspark
