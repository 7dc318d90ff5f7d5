#pragma once

#include <filesystem>

#include "model/target/target_shape.h"
#include "model/weights/weight_files.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// The target's tensors, as published, and what one rank keeps of each.
WeightTable target_weights(const TargetConfig& config, const TargetShape& shape);

/// Finds that table's tensors. It passes over other ranks' experts and the vision model, and refuses any other stray.
WeightFiles open_target_files(const WeightTable& table, const TargetConfig& config, const TargetShape& shape,
                              const std::filesystem::path& folder);

}  // namespace dspark
