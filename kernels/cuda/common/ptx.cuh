#pragma once

// The instructions of sm_80 and later that the kernels use, by name.

#include <cstdint>

#include "kernels/cuda/common/vector.cuh"

namespace dspark::cuda {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// How long L2 should keep what a load or a copy reads.
__device__ inline uint64_t l2_policy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

/// For weights, which an SM reads once. Not a read-only load, which the assembler would move past a wait.
__device__ inline Vector load_streaming(const void* from, uint64_t policy) {
  Vector v;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from), "l"(policy));
  return v;
}

/// For memory that another GPU writes or polls meanwhile. Each word is atomic; the vector as a whole need not be.
__device__ inline Vector load_relaxed_system(const Vector* from) {
  Vector v;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from)
               : "memory");
  return v;
}

__device__ inline void store_relaxed_system(Vector* to, Vector v) {
  asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

/// Past L1, for what other blocks of the same kernel may have written.
__device__ inline uint64_t load_from_l2(const uint64_t* from) {
  uint64_t value;
  asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(value) : "l"(from));
  return value;
}

/// For blocks that meet: the addition publishes the caller's earlier writes, and the load receives the others'.
__device__ inline uint32_t add_releasing(uint32_t* to, uint32_t amount) {
  uint32_t before;
  asm volatile("atom.add.release.gpu.global.u32 %0, [%1], %2;" : "=r"(before) : "l"(to), "r"(amount) : "memory");
  return before;
}

__device__ inline uint32_t load_acquiring(const uint32_t* from) {
  uint32_t value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Starts copying 16 bytes to shared memory, or if not `valid`, writes zeros and reads nothing.
__device__ inline void copy_async(void* to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}

/// Starts copying 4 bytes to shared memory.
__device__ inline void copy_word_async(void* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

/// Waits for this thread's copies.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Closes a group of this thread's copies, and waits for all groups but the last few.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kStillRunning>
__device__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillRunning) : "memory");
}

/// Loads four 8 x 8 tiles. Lane i names row i % 8 of tile i / 8.
__device__ inline uint4 load_tiles(const void* row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(shared_address(row))
               : "memory");
  return v;
}

/// Of an 8 x 8 tile in a warp's registers, a row in each quad.
__device__ inline uint32_t transpose_tile(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

__device__ inline uint4 load_tiles_transposed(const void* row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(shared_address(row))
               : "memory");
  return v;
}

/// sums[16 x 8] += a[16 x 16] b[16 x 8]. A lane holds sums[0, 1] of row `quad()` and sums[2, 3] of row `quad()` + 8,
/// in columns 2 `quad_lane()` and the next.
template <bool kFp16 = false>
__device__ void mma(float* sums, uint4 a, uint32_t b0, uint32_t b1) {
#define DSPARK_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (kFp16) {
    DSPARK_MMA("f16");
  } else {
    DSPARK_MMA("bf16");
  }
#undef DSPARK_MMA
}

/// a b + c, for pairs of bf16. Subnormals are kept.
__device__ inline uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

/// Ampere has no bf16 multiplication but this. Adding -0 keeps the sign of a zero.
__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) { return fma_pairs(a, b, 0x80008000); }

/// Each nibble of `selector` picks a byte of `word`, or with its top bit, that byte's sign eight times.
__device__ inline uint32_t permute_bytes(uint32_t word, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(result) : "r"(word), "r"(selector));
  return result;
}

__device__ inline float max_or_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// bits & mask | others, in one instruction.
__device__ inline uint32_t mask_into(uint32_t bits, uint32_t mask, uint32_t others) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(others));
  return result;
}

/// Keeps the compiler from moving what it computes from a value to before this point.
__device__ inline void pin(uint4& value) {
  asm volatile("" : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)::"memory");
}

/// Barrier 0 is __syncthreads', and 1 the default below. A kernel's further ones start here.
inline constexpr int kFirstFreeBarrier = 2;

/// Synchronises `threads` threads of the block, in whole warps, apart from __syncthreads.
__device__ inline void named_barrier_sync(int threads, int barrier = 1) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ inline int lane() { return static_cast<int>(threadIdx.x % 32); }
__device__ inline int warp() { return static_cast<int>(threadIdx.x / 32); }
__device__ inline int quad() { return lane() / 4; }
__device__ inline int quad_lane() { return lane() % 4; }

/// warp(), for a whole warp. The compiler then knows that its lanes agree, and can use the uniform registers.
__device__ inline int uniform_warp() { return __shfl_sync(kWholeWarp, warp(), 0); }

/// A transpose among four lanes that are `kStride` apart: the i-th gets word i of each.
template <int kStride>
__device__ Vector transpose_in_lanes(Vector v) {
  const auto trade = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = (lane() & distance) != 0;
    const uint32_t received = __shfl_xor_sync(kWholeWarp, upper ? low : high, distance);
    low = upper ? received : low;
    high = upper ? high : received;
  };
  trade(v.x, v.y, kStride);
  trade(v.z, v.w, kStride);
  trade(v.x, v.z, 2 * kStride);
  trade(v.y, v.w, 2 * kStride);
  return v;
}
__device__ inline Vector transpose_in_quad(Vector v) { return transpose_in_lanes<1>(v); }

/// Among the sums of several mma's side by side: the place of value i of the lane's first or second row.
__device__ constexpr int value_index(int row, int i) { return 4 * (i / 2) + 2 * row + i % 2; }
/// The column that this value has.
__device__ inline int value_column(int i) { return 8 * (i / 2) + 2 * quad_lane() + i % 2; }

__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace dspark::cuda
