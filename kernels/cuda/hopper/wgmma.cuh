#pragma once

// Hopper's warpgroup GEMMs: four warps multiply 64 rows by 16 columns with an operand in shared memory. The sums lie
// in each warp as those of several mma's side by side.

#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/common/swizzled.cuh"
#include "kernels/cuda/hopper/tensor_map.h"

namespace dspark::cuda::hopper {

inline constexpr int kWarpgroupSize = 128;

inline constexpr int kWgmmaDepth = 16;
inline constexpr int kStepsPerSlab = kSlabColumns / kWgmmaDepth;

/// 64 rows as TMA delivers them.
struct alignas(1024) Slab : Swizzled<kSlabRows, kSlabColumns / kVectorWidth> {};

/// Where columns 16 `step` onwards lie in consecutive slabs, in bytes.
__device__ constexpr int step_offset(int step) {
  return step / kStepsPerSlab * int{sizeof(Slab)} + step % kStepsPerSlab * kWgmmaDepth * int{sizeof(Bf16)};
}

/// 64 rows of 16 columns, not swizzled: the first 8 columns of every row, then the others.
struct Strip {
  Vector halves[2][kSlabRows];
};

/// Tells wgmma where an operand lies.
class Operand {
 public:
  /// A transposed operand that is wider than a slab continues in the next.
  __device__ static Operand of_slabs(const void* first) {
    constexpr uint32_t kSwizzle128 = 1U << 30;
    return {first, sizeof(Slab), 8 * kSlabRowBytes, kSwizzle128};
  }
  __device__ static Operand of_strips(const Strip* first) { return {first, sizeof(Strip) / 2, 8 * sizeof(Vector), 0}; }

  /// The same operand, `bytes` further on.
  __device__ uint64_t at(int bytes) const { return uint64_t{high_} << 32 | (low_ + (bytes >> 4)); }

 private:
  __device__ Operand(const void* start, uint32_t column_stride, uint32_t eight_row_stride, uint32_t swizzle)
      : low_(column_stride >> 4 << 16 | (shared_address(start) & 0x3FFFF) >> 4),
        high_(swizzle | eight_row_stride >> 4) {}

  uint32_t low_;
  uint32_t high_;
};

using cuda::pin;

/// Keeps the compiler from moving its own uses of the sums across a GEMM that is under way.
template <int kCount>
__device__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

__device__ inline void sync_warpgroup() {
  named_barrier_sync(kWarpgroupSize, kFirstFreeBarrier + static_cast<int>(threadIdx.x / kWarpgroupSize));
}

/// Must precede the first wgmma, and the first after a wait.
__device__ inline void fence_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a group of wgmma's.
__device__ inline void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all groups but the last few.
template <int kStillRunning>
__device__ void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

/// Runs the wgmma's that `issue` makes on `sums`, and waits for them. `meanwhile` must leave the sums alone.
template <int kCount, class Issue, class Meanwhile>
__device__ void run_wgmmas(float (&sums)[kCount], Issue issue, Meanwhile meanwhile) {
  pin(sums);
  fence_wgmmas();
  issue();
  commit_wgmmas();
  meanwhile();
  wait_for_wgmmas<0>();
  pin(sums);
}
template <int kCount, class Issue>
__device__ void run_wgmmas(float (&sums)[kCount], Issue issue) {
  run_wgmmas(sums, issue, [] {});
}

/// Stores four 8 x 8 tiles. Lane i names row i % 8 of tile i / 8.
__device__ inline void store_tiles(void* row, uint4 v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), "r"(v.x),
               "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

/// The same, with each tile transposed.
__device__ inline void store_tiles_transposed(void* row, uint4 v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

/// Moves registers between the warpgroups of a block.
template <int kCount>
__device__ void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// PTX wants every register spelt out. The sums are the first operands, so each list extends a shorter one.
// clang-format off
#define DSPARK_NAMES_4 "%0, %1, %2, %3"
#define DSPARK_NAMES_8 DSPARK_NAMES_4 ", %4, %5, %6, %7"
#define DSPARK_NAMES_16 DSPARK_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define DSPARK_NAMES_32 DSPARK_NAMES_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define DSPARK_NAMES_48 DSPARK_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define DSPARK_NAMES_56 DSPARK_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define DSPARK_NAMES_64 DSPARK_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define DSPARK_NAMES_80 DSPARK_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define DSPARK_NAMES_96 DSPARK_NAMES_80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define DSPARK_NAMES_112 DSPARK_NAMES_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define DSPARK_NAMES_128 DSPARK_NAMES_112 \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define DSPARK_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define DSPARK_SUMS_8(i) DSPARK_SUMS_4(i), DSPARK_SUMS_4((i) + 4)
#define DSPARK_SUMS_16(i) DSPARK_SUMS_8(i), DSPARK_SUMS_8((i) + 8)
#define DSPARK_SUMS_32(i) DSPARK_SUMS_16(i), DSPARK_SUMS_16((i) + 16)
#define DSPARK_SUMS_48(i) DSPARK_SUMS_32(i), DSPARK_SUMS_16((i) + 32)
#define DSPARK_SUMS_56(i) DSPARK_SUMS_48(i), DSPARK_SUMS_8((i) + 48)
#define DSPARK_SUMS_64(i) DSPARK_SUMS_32(i), DSPARK_SUMS_32((i) + 32)
#define DSPARK_SUMS_112(i) DSPARK_SUMS_64(i), DSPARK_SUMS_32((i) + 64), DSPARK_SUMS_16((i) + 96)
#define DSPARK_SUMS_128(i) DSPARK_SUMS_64(i), DSPARK_SUMS_64((i) + 64)

#define DSPARK_WGMMA(shape_and_types, count, inputs, ...)                                                        \
  asm volatile("wgmma.mma_async.sync.aligned." shape_and_types " {" DSPARK_NAMES_##count "}, " inputs ";"        \
               : DSPARK_SUMS_##count(0) : __VA_ARGS__)

/// sums[64 x n] += a b^T. Both operands are in shared memory, or `a` is in registers as for an mma. With `kTransposed`,
/// it is a b. Without `kAdds`, the sums start from zero. The arguments after `count` are the next six operands' names.
#define DSPARK_DEFINE_WGMMAS(n, count, i, j, k, l, m, o)                                                         \
  template <bool kTransposed = false>                                                                            \
  __device__ void wgmma(float (&sums)[count], uint64_t a, uint64_t b) {                                          \
    DSPARK_WGMMA("m64n" #n "k16.f32.bf16.bf16", count, i ", " j ", 1, 1, 1, 0, " k,                              \
                 "l"(a), "l"(b), "n"(kTransposed ? 1 : 0));                                                      \
  }                                                                                                              \
  template <bool kTransposed = false>                                                                            \
  __device__ void wgmma(float (&sums)[count], uint4 a, uint64_t b) {                                             \
    DSPARK_WGMMA("m64n" #n "k16.f32.bf16.bf16", count, "{" i ", " j ", " k ", " l "}, " m ", 1, 1, 1, " o,       \
                 "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kTransposed ? 1 : 0));                      \
  }                                                                                                              \
  __device__ inline void wgmma_e4m3(float (&sums)[count], uint64_t a, uint64_t b) {                              \
    DSPARK_WGMMA("m64n" #n "k32.f32.e4m3.e4m3", count, i ", " j ", 1, 1, 1", "l"(a), "l"(b));                    \
  }                                                                                                              \
  template <bool kAdds = true>                                                                                   \
  __device__ void wgmma_e4m3(float (&sums)[count], uint4 a, uint64_t b) {                                        \
    DSPARK_WGMMA("m64n" #n "k32.f32.e4m3.e4m3", count, "{" i ", " j ", " k ", " l "}, " m ", " o ", 1, 1",       \
                 "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kAdds ? 1 : 0));                            \
  }

DSPARK_DEFINE_WGMMAS(8, 4, "%4", "%5", "%6", "%7", "%8", "%9")
DSPARK_DEFINE_WGMMAS(16, 8, "%8", "%9", "%10", "%11", "%12", "%13")
DSPARK_DEFINE_WGMMAS(32, 16, "%16", "%17", "%18", "%19", "%20", "%21")
DSPARK_DEFINE_WGMMAS(64, 32, "%32", "%33", "%34", "%35", "%36", "%37")
DSPARK_DEFINE_WGMMAS(96, 48, "%48", "%49", "%50", "%51", "%52", "%53")
DSPARK_DEFINE_WGMMAS(112, 56, "%56", "%57", "%58", "%59", "%60", "%61")
DSPARK_DEFINE_WGMMAS(128, 64, "%64", "%65", "%66", "%67", "%68", "%69")
DSPARK_DEFINE_WGMMAS(224, 112, "%112", "%113", "%114", "%115", "%116", "%117")
DSPARK_DEFINE_WGMMAS(256, 128, "%128", "%129", "%130", "%131", "%132", "%133")
// clang-format on

}  // namespace dspark::cuda::hopper
