#pragma once

#include <cstddef>
#include <span>

#include "kernels/cuda/common/stream.h"
#include "kernels/ops/delta_attention.h"

namespace dspark::cuda {

/// DeltaForm::kChunked. `scratch` must hold 43 kB for each head; the more it holds, the fewer launches a prompt takes.
void delta_chunks(const Stream& stream, const DeltaAttention& op, std::span<std::byte> scratch);

}  // namespace dspark::cuda
