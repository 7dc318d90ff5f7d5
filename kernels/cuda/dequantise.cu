// Writes a GEMM's quantised operands out in bf16, for cuBLASLt.

#include "kernels/cuda/common/fp8_input.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;
/// Every count of outputs is a multiple of this.
constexpr int kRowsEach = kVectorWidth;

/// CacheScale is faster, but takes no scale above 255.
__device__ Vector decode(const QuantisedVector& vector) {
  const auto pair = [&](uint32_t halves) {
    const float2 values = __half22float2(std::bit_cast<__half2_raw>(halves));
    return pack_pair(values.x * vector.scale, values.y * vector.scale);
  };
  const Vector halves = e4m3_as_halves(vector.quants);
  return {pair(halves.x), pair(halves.y), pair(halves.z), pair(halves.w)};
}

/// An MXFP4 vector has one pair in each word of its block's 16 bytes.
__device__ Vector decode(Vector words, ScaleWord scales) {
  const uint32_t factor = mxfp4_factor(scales, own_column() / kMxfp4Block % 4);
  const auto pair = [&](uint32_t word) {
    return multiply_pairs(unpack_mxfp4(word, own_column() / kVectorWidth % 4, factor),
                          pack_pair(kMxfp4Remainder, kMxfp4Remainder));
  };
  return {pair(words.x), pair(words.y), pair(words.z), pair(words.w)};
}

__device__ Vector decode(uint2 quants, ScaleWord scale) { return decode({quants, __uint_as_float(scale)}); }

/// A thread makes one vector of each row, from the `Quants` that hold `kColumns`.
template <class Quants, int kColumns>
__global__ void dequantise_weight_kernel(const __grid_constant__ Weight weight, Matrix<Bf16> out) {
  const int col = own_column();
  const auto row_of = [](int i) { return static_cast<int>(blockIdx.x) * kRowsEach + i; };
  Quants quants[kRowsEach];
  ScaleWord scales[kRowsEach];
#pragma unroll
  for (int i = 0; i < kRowsEach && col < out.cols; ++i) {
    quants[i] = reinterpret_cast<const Quants*>(weight.row(0, row_of(i)))[col / kColumns];
    scales[i] = weight.scales[weight.scale_index(0, row_of(i), col / kScaleRun)];
  }
  wait_for_predecessor();
#pragma unroll
  for (int i = 0; i < kRowsEach && col < out.cols; ++i)
    store_vector(out.row(row_of(i)) + col, decode(quants[i], scales[i]));
}

__global__ void dequantise_input_kernel(const __grid_constant__ Linear op, Matrix<Bf16> out) {
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const QuantisedVector vector = fp8_input(op, row, 0, own_column());
  if (own_column() < out.cols) store_vector(out.row(row) + own_column(), decode(vector));
}

}  // namespace

void dequantise_weight(const Stream& stream, const Weight& weight, Matrix<Bf16> out) {
  launch(stream,
         weight.format == WeightFormat::kFp8 ? dequantise_weight_kernel<uint2, kVectorWidth>
                                             : dequantise_weight_kernel<Vector, kMxfp4Block>,
         grid_of_vectors(out.rows / kRowsEach, out.cols, kThreads), weight, out);
}

void dequantise_input(const Stream& stream, const Linear& op, Matrix<Bf16> out) {
  launch(stream, dequantise_input_kernel, grid_of_vectors(out.rows, out.cols, kThreads), op, out);
}

}  // namespace dspark::cuda
