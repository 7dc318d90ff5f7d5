#include "kernels/cuda/hopper/tensor_map.h"

#include <array>

#include "base/error.h"
#include "kernels/cuda/common/api.h"

namespace dspark::cuda::hopper {

CUtensorMap make_tensor_map(const MatrixStack& stack, int rows, int matrices, const CacheBlocks* blocks) {
  static const auto encode = driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  if (encode == nullptr) fail("the GPU's driver has no TMA support");
  const Matrix<const std::byte>& first = stack.first;
  const std::array sizes{static_cast<cuuint64_t>(first.cols), static_cast<cuuint64_t>(first.rows),
                         static_cast<cuuint64_t>(stack.count), static_cast<cuuint64_t>(blocks ? blocks->count : 1)};
  const std::array strides{static_cast<cuuint64_t>(first.stride),
                           static_cast<cuuint64_t>(stack.count > 1 ? stack.stride : first.stride),
                           static_cast<cuuint64_t>(blocks ? blocks->block_stride : 0)};
  const std::array box{cuuint32_t{kSlabRowBytes}, static_cast<cuuint32_t>(rows), static_cast<cuuint32_t>(matrices),
                       cuuint32_t{1}};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};

  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, blocks ? 4 : 3, const_cast<std::byte*>(first.data), sizes.data(),
             strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("CUDA failed to describe {} rows of {} bytes to TMA: error {}", first.rows, first.cols,
         static_cast<int>(status));
  }
  return map;
}

CUtensorMap map_slabs(Matrix<const std::byte> matrix, int slabs, const CacheBlocks* blocks) {
  return make_tensor_map({matrix.columns({0, kSlabRowBytes}), matrix.cols / kSlabRowBytes, kSlabRowBytes}, kSlabRows,
                         slabs, blocks);
}

}  // namespace dspark::cuda::hopper
