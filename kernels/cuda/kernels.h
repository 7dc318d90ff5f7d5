#pragma once

// The launchers of the portable kernels.

#include <optional>
#include <span>

#include "kernels/cuda/common/key_split.h"
#include "kernels/cuda/common/stream.h"
#include "kernels/cuda/common/token_tiles.h"
#include "kernels/device.h"
#include "kernels/operations.h"

namespace dspark::cuda {

/// Whether the code that this GPU runs has wait_for_predecessor(). A build for older GPUs alone does not.
bool kernels_await_predecessors();

inline constexpr int kMaxFewRows = 16;
/// With a `gate`, the weight's two halves give one output, as in GatedLinear. `scratch` is for deal_rows().
void linear(const Stream& stream, const Linear& op, std::optional<GateFunction> gate, std::byte* scratch);
/// For quantised weights, without a routing. `workspace` is for partial sums, and `scratch` for an FP8 input.
void tiled_linear(const Stream& stream, const Linear& op, std::span<std::byte> workspace, std::span<std::byte> scratch);
/// One group of FP8 or MXFP4 weights as bf16, which holds the latter exactly.
void dequantise_weight(const Stream& stream, const Weight& weight, Matrix<Bf16> out);
/// The FP8 input that all of a GEMM's groups share, rounded to bf16.
void dequantise_input(const Stream& stream, const Linear& op, Matrix<Bf16> out);
/// out = function(first half of a row, its second half).
void gate(const Stream& stream, GateFunction function, Matrix<const Bf16> gate_up, const Activation<Bf16>& out);
void mla_attention(const Stream& stream, const MlaLaunch& split);
constexpr int portable_gqa_blocks_per_sm(int head_dim) { return head_dim <= 64 ? kMostGqaBlocksPerSm : 3; }
void gqa_attention(const Stream& stream, const GqaLaunch& split);
/// `out` has a row for each row of each block.
void merge_attention(const Stream& stream, const KeySplit& split, QueryRows rows, Matrix<Bf16> out);
void markov_chain(const Stream& stream, const MarkovChain& op);
void copy(const Stream& stream, Matrix<uint64_t> to, Matrix<const uint64_t> from);
void patch(const Stream& stream, int32_t* words, std::span<const Patch> patches);
void read_once(const Stream& stream, Matrix<const Bf16> matrix);

}  // namespace dspark::cuda
