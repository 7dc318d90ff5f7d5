#pragma once

#include "model/target/target_config.h"

namespace dspark {

// Each adds its family's layers to a config that has the sizes that all families state alike.

/// `kimi_k3`'s text model, and `kimi_linear`.
void read_kimi_layers(const JsonValue& json, bool packed_experts, TargetConfig& config);
/// `llama`, `qwen2` and `qwen3`.
void read_dense_layers(const JsonValue& json, TargetConfig& config);

}  // namespace dspark
