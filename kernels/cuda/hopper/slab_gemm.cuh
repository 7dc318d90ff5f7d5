#pragma once

#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

namespace dspark::cuda::hopper {

/// A slab's width of the tokens' rows.
template <int kTokens>
struct TokenSlab : Swizzled<kTokens, kSlabRowBytes / sizeof(Vector)> {
  /// For half a warp, which holds one run.
  __device__ void store_quants(int token, uint2 quants) {
    reinterpret_cast<uint2*>(&this->at(token, lane() % kLanesPerRun / 2))[lane() % 2] = quants;
  }
};

/// The scales of a slab of weights.
template <int kRuns>
struct alignas(Vector) SlabScales {
  ScaleWord words[kRuns][kSlabRows];

  /// Where those of a slab's first run lie.
  struct Source {
    __device__ Source(const Weight& weight, int group, int first_output)
        : rows(min(kSlabRows, weight.outputs - first_output)) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = first_output + (weight.tiled ? i * kWarpSize + lane() : 0);
        starts[i] = weight.scales + weight.scale_index(group, min(row, weight.outputs - 1), 0);
      }
    }
    /// Those that the weight has. The others' sums are never used.
    int rows;
    /// The first scale of the slab, or if tiled, of the lane's two rows: a slab may lie across two tiles.
    const ScaleWord* starts[2];
  };

  /// For a whole warp, before it arrives at `full`. Past a row's end, its last run repeats.
  __device__ void fetch(const Weight& weight, const Source& source, int first_run, Barrier& full, uint64_t policy) {
    const auto offset = [&](int run) { return min(first_run + run, weight.runs() - 1) * weight.scale_step(); };
    if (weight.tiled) {
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) {
        copy_word_async(&words[i / 2][i % 2 * kWarpSize + lane()], source.starts[i % 2] + offset(i / 2));
      }
      full.expect_copies();
    } else if (source.rows > 0 && is_elected()) {
      const int bytes = source.rows * int{sizeof(ScaleWord)};
      full.expect(kRuns * bytes);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) copy_bytes(words[run], source.starts[0] + offset(run), bytes, full, policy);
    }
  }
};

/// One warpgroup's product of a slab of weights, in any format, with the same columns of the tokens.
template <WeightFormat kFormat, int kTokens>
struct SlabGemm {
  using Sums = float[kTokens / 2];

  Slab& weights;
  /// A row for each run.
  const ScaleWord (*weight_scales)[kSlabRows];
  /// One slab of FP8, or as many of bf16 as the columns take.
  TokenSlab<kTokens>* tokens;
  const float* token_scales;

  /// For MXFP4, the sums still lack kMxfp4Remainder.
  __device__ void add_to(Sums& sums) const {
    if constexpr (kFormat == WeightFormat::kBf16) {
      add_directly(sums);
    } else if constexpr (kFormat == WeightFormat::kMxfp4) {
      add_unpacked(sums);
    } else {
      // Sums of quantised values, which the run's scales then weigh. That also keeps FP8's short accumulator from
      // losing much.
      Sums run{};
      if constexpr (kFormat == WeightFormat::kFp8) {
        add_directly(run);
      } else {
        add_unpacked(run);
      }
      add_scaled(run, sums);
    }
  }

 private:
  static constexpr int kUnpackedSlabs = 16 / bits_per_value(kFormat);

  /// The scale of the lane's first or second row.
  __device__ ScaleWord scale(int run, int row) const { return weight_scales[run][warp() % 4 * 16 + quad() + 8 * row]; }

  /// Both formats' wgmma's are 32 bytes deep.
  __device__ void add_directly(Sums& sums) const {
    const auto a = Operand::of_slabs(&weights);
    const auto b = Operand::of_slabs(tokens);
    run_wgmmas(sums, [&] {
#pragma unroll
      for (int k = 0; k < kStepsPerSlab; ++k) {
        if constexpr (kFormat == WeightFormat::kFp8) {
          wgmma_e4m3(sums, a.at(step_offset(k)), b.at(step_offset(k)));
        } else {
          wgmma(sums, a.at(step_offset(k)), b.at(step_offset(k)));
        }
      }
    });
  }

  __device__ void add_unpacked(Sums& sums) const {
    // Wide tiles have no registers to load all the words ahead.
    constexpr bool kLoadsAhead = kTokens <= 32;
    uint4 words[4];
    const auto load = [&](int i) {
      words[i] = load_tiles(&weights.at(warp() % 4 * 16 + lane() % 16, 2 * i + lane() / 16));
    };
#pragma unroll
    for (int i = 0; i < (kLoadsAhead ? 4 : 0); ++i) load(i);
    const uint2 scales[2]{{scale(0, 0), scale(0, 1)}, {scale(kUnpackedSlabs / 4, 0), scale(kUnpackedSlabs / 4, 1)}};
    const auto operand = [&](int step) {
      if (!kLoadsAhead && step % kUnpackedSlabs == 0) load(step / kUnpackedSlabs);
      return unpack_operand<kFormat>(words[step / kUnpackedSlabs], scales[step / (2 * kStepsPerSlab)], step);
    };
    if constexpr (kTokens == 8) {
      add_by_warp(sums, operand);
    } else {
      add_by_warpgroup(sums, operand);
    }
  }

  /// For the fewest tokens, unpacking is the limit, and an mma takes fewer instructions than a wgmma with its
  /// descriptor. They give the same bits, as the tests of batch invariance check.
  template <class Unpack>
  __device__ void add_by_warp(Sums& sums, Unpack operand) const {
#pragma unroll
    for (int step = 0; step < kUnpackedSlabs * kStepsPerSlab; step += 2) {
      const uint4 b = load_tiles(&tokens[step / kStepsPerSlab].at(lane() % 8, step % kStepsPerSlab * 2 + lane() / 8));
      mma(sums, operand(step), b.x, b.y);
      mma(sums, operand(step + 1), b.z, b.w);
    }
  }

  /// Each slab of tokens has its weights unpacked while the last one is multiplied.
  template <class Unpack>
  __device__ void add_by_warpgroup(Sums& sums, Unpack operand) const {
    const auto b = Operand::of_slabs(tokens);
    pin(sums);
#pragma unroll
    for (int slab = 0; slab < kUnpackedSlabs; ++slab) {
      uint4 operands[kStepsPerSlab];
#pragma unroll
      for (int k = 0; k < kStepsPerSlab; ++k) {
        operands[k] = operand(slab * kStepsPerSlab + k);
        pin(operands[k]);
      }
      fence_wgmmas();
#pragma unroll
      for (int k = 0; k < kStepsPerSlab; ++k) wgmma(sums, operands[k], b.at(slab * sizeof *tokens + step_offset(k)));
      commit_wgmmas();
      wait_for_wgmmas<1>();
    }
    wait_for_wgmmas<0>();
    pin(sums);
  }

  __device__ void add_scaled(const Sums& run, Sums& sums) const {
    const float rows[2]{__uint_as_float(scale(0, 0)), __uint_as_float(scale(0, 1))};
#pragma unroll
    for (int j = 0; j < kTokens / 8; ++j) {
      float2 pair{1, 1};
      if constexpr (kFormat == WeightFormat::kFp8)
        pair = reinterpret_cast<const float2*>(token_scales)[4 * j + quad_lane()];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[4 * j + i] = fmaf(run[4 * j + i], rows[i / 2] * (i % 2 == 0 ? pair.x : pair.y), sums[4 * j + i]);
      }
    }
  }
};

}  // namespace dspark::cuda::hopper
