// Decoding is bound by reading the weights, so they go from memory to registers once, in their stored format.
//
// A vector of 32-bit words holds 2, 4 or 8 weights a lane. A shift and a mask give one field of every lane as floats.
// That takes the columns out of order, so the input is interleaved to match, once, and no weight is ever shuffled. Four
// weight rows meet up to six input rows in registers. Further input rows find the weights in the L1 cache, while the
// next block of weights is prefetched at the pace of the arithmetic.
//
// Where one instruction multiplies two pairs of bf16 in each lane, such weights and their input stay packed. That
// instruction takes subnormal numbers for zero.
#include "kernels/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dspark::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The words of a cache line. The interleaved order is the same for any vector length up to this.
constexpr int kLineWords = 16;
constexpr int kLineBytes = 4 * kLineWords;
constexpr int kTileOutputs = 4;
/// The sums take three quarters of the registers.
constexpr int kMostTileRows = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 6 : 3;

using Lanes = hn::CappedTag<float, kLineWords>;
using Words = hn::RebindToUnsigned<Lanes>;
using Vector = hn::Vec<Lanes>;
using WordVector = hn::Vec<Words>;

/// What a lane holds of each factor.
enum class Packing : uint8_t { kFloat, kBf16Pair };

#if HWY_ARCH_X86 && HWY_TARGET < HWY_AVX3
/// AMD's cores issue VDPBF16PS as often as an FMA, for twice the products. Intel's have not been measured.
bool multiplies_pairs() { return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"); }
#else
constexpr bool multiplies_pairs() { return false; }
#endif

template <Packing kPacking, class V>
HWY_INLINE V multiply_add(V a, V b, V sums) {
#if HWY_ARCH_X86 && HWY_TARGET < HWY_AVX3
  if constexpr (kPacking == Packing::kBf16Pair) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));  // Highway 1.0 has no target with it.
    return sums;
  }
#endif
  return hn::MulAdd(a, b, sums);
}

/// The dot products of `kRows` input rows with four weight rows, lane by lane.
template <int kRows, class D>
class Tile {
 public:
  using Four = std::array<hn::Vec<D>, kTileOutputs>;

  HWY_INLINE explicit Tile(Matrix<const float> in) : in_(in) {
#pragma GCC unroll 8
    for (Four& sums : sums_) sums = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
  }

  template <Packing kPacking = Packing::kFloat>
  HWY_INLINE void add(int col, const Four& weights) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const auto values = hn::LoadU(D(), in_.row(row) + col);
#pragma GCC unroll 4
      for (int i = 0; i < kTileOutputs; ++i) sums_[row][i] = multiply_add<kPacking>(weights[i], values, sums_[row][i]);
    }
  }

  HWY_INLINE void store(Matrix<float> out) const {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) store_totals(sums_[row], out.row(row));
  }

 private:
#if HWY_TARGET == HWY_SCALAR
  HWY_INLINE static void store_totals(const Four& sums, float* out) {
    for (int i = 0; i < kTileOutputs; ++i) out[i] = hn::GetLane(sums[i]);
  }
#else
  /// Transposes as it adds, so that four totals cost little more than one.
  HWY_INLINE static void store_totals(const Four& sums, float* out) {
    const D d;
    const hn::Repartition<uint64_t, D> pairs;
    const auto low =
        hn::BitCast(pairs, hn::InterleaveLower(d, sums[0], sums[1]) + hn::InterleaveUpper(d, sums[0], sums[1]));
    const auto high =
        hn::BitCast(pairs, hn::InterleaveLower(d, sums[2], sums[3]) + hn::InterleaveUpper(d, sums[2], sums[3]));
    fold(d,
         hn::BitCast(d, hn::InterleaveLower(pairs, low, high)) + hn::BitCast(d, hn::InterleaveUpper(pairs, low, high)),
         out);
  }

  template <class Whole>
  HWY_INLINE static void fold(Whole d, hn::Vec<Whole> fours, float* out) {
    if constexpr (hn::MaxLanes(Whole()) == kTileOutputs) {
      hn::StoreU(fours, d, out);
    } else {
      const hn::Half<Whole> half;
      fold(half, hn::LowerHalf(half, fours) + hn::UpperHalf(half, fours), out);
    }
  }
#endif

  Matrix<const float> in_;
  std::array<Four, kRows> sums_;
};

HWY_INLINE WordVector masked(WordVector words, uint32_t mask) { return hn::And(words, hn::Set(Words(), mask)); }

/// From a small float's exponent and fraction, in a float's places, and its sign in the top bit of `sign`. Read as a
/// normal number x, a subnormal one is 2 x - the least normal one: the lesser of the two is always right.
template <int kBias>
HWY_INLINE Vector from_minifloat(WordVector magnitude, WordVector sign) {
  const Lanes d;
  const Vector normal = hn::BitCast(d, magnitude + hn::Set(Words(), uint32_t{127 - kBias} << 23));
  const Vector value = hn::Min(normal, hn::MulSub(normal, hn::Set(d, 2.0F), hn::Set(d, 2.0F / (1 << kBias))));
  return hn::Or(value, hn::BitCast(d, masked(sign, 0x80000000)));
}

/// One field of each word.
template <WeightFormat kFormat, Packing kPacking, int kField>
HWY_INLINE Vector unpack(WordVector words, Vector scale) {
  if constexpr (kPacking == Packing::kBf16Pair) {
    return hn::BitCast(Lanes(), words);
  } else if constexpr (kFormat == WeightFormat::kBf16) {
    return hn::BitCast(Lanes(), kField == 0 ? hn::ShiftLeft<16>(words) : masked(words, 0xFFFF0000));
  } else if constexpr (kFormat == WeightFormat::kInt8) {
    const auto top = hn::BitCast(hn::RebindToSigned<Lanes>(), hn::ShiftLeft<24 - 8 * kField>(words));
    return hn::ConvertTo(Lanes(), hn::ShiftRight<24>(top)) * scale;
  } else if constexpr (kFormat == WeightFormat::kFp8) {
    const WordVector top = hn::ShiftLeft<24 - 8 * kField>(words);
    return from_minifloat<7>(masked(hn::ShiftRight<4>(top), 0x07F00000), top) * scale;
  } else if constexpr (kField % 4 < 3) {  // The bits lie as mxfp4_bit_place() says.
    const WordVector top = hn::ShiftLeft<16 - kField / 4 * 16 + kField % 4 * 3>(words);
    return from_minifloat<1>(masked(top, 0x01C00000), top) * scale;
  } else {
    const WordVector top = hn::ShiftLeft<16 - kField / 4 * 16>(words);
    const WordVector magnitude =
        hn::Or(masked(hn::ShiftRight<7>(top), 0x00C00000), masked(hn::ShiftRight<2>(top), 0x01000000));
    return from_minifloat<1>(magnitude, hn::ShiftLeft<4>(top)) * scale;
  }
}

/// For the words of a line from `first_word` on.
template <WeightFormat kFormat>
HWY_INLINE Vector scale_of(const ScaleWord* scales, int index, int first_word) {
  if constexpr (kFormat == WeightFormat::kBf16) {
    return hn::Zero(Lanes());
  } else if constexpr (kFormat == WeightFormat::kMxfp4) {
    const WordVector places = hn::ShiftLeft<3>(hn::ShiftRight<2>(hn::Iota(Words(), first_word)));
    return hn::BitCast(Lanes(), hn::ShiftLeft<23>(masked(hn::Set(Words(), scales[index]) >> places, 0xFF)));
  } else {
    return hn::Set(Lanes(), std::bit_cast<float>(scales[index]));
  }
}

/// Four rows of a weight.
struct WeightRows {
  std::array<const std::byte*, kTileOutputs> values;
  std::array<const ScaleWord*, kTileOutputs> scales;
};

/// Walks through the next block of weights while this one is multiplied.
struct Prefetcher {
  const std::byte* next;
  int step;

  HWY_INLINE void advance() {
    __builtin_prefetch(next, /*rw=*/0, /*locality=*/2);
    next += step;
  }
};

template <WeightFormat kFormat, Packing kPacking, int kRows, int... kFields>
HWY_INLINE void add_line(Tile<kRows, Lanes>& tile, const WeightRows& rows, int offset, int col, int scale_index,
                         std::integer_sequence<int, kFields...> /*fields*/) {
  for (int word = 0; word < kLineWords; word += hn::MaxLanes(Lanes())) {
    std::array<WordVector, kTileOutputs> w;
    std::array<Vector, kTileOutputs> s;
#pragma GCC unroll 4
    for (int i = 0; i < kTileOutputs; ++i) {
      w[i] = hn::LoadU(Words(), reinterpret_cast<const uint32_t*>(rows.values[i] + offset) + word);
      s[i] = scale_of<kFormat>(rows.scales[i], scale_index, word);
    }
    (tile.template add<kPacking>(
         col + kFields * kLineWords + word,
         {unpack<kFormat, kPacking, kFields>(w[0], s[0]), unpack<kFormat, kPacking, kFields>(w[1], s[1]),
          unpack<kFormat, kPacking, kFields>(w[2], s[2]), unpack<kFormat, kPacking, kFields>(w[3], s[3])}),
     ...);
  }
}

template <WeightFormat kFormat, Packing kPacking, int kRows>
HWY_NOINLINE Prefetcher multiply_tile(const Matrix<const float>& in, const Weight& weight, const WeightRows& rows,
                                      Prefetcher prefetcher, float* out) {
  constexpr int kFields = kPacking == Packing::kBf16Pair ? 1 : 32 / bits_per_value(kFormat);
  constexpr std::make_integer_sequence<int, kFields> kEachField;
  const int lines = weight.row_bytes() / kLineBytes;
  const int rest = weight.row_bytes() % kLineBytes;
  const int scale_step = weight.scale_step();
  Tile<kRows, Lanes> tile(in);
  // Only a bf16 row can end within a line. That part comes first, so that no call interrupts the sums.
  if (kFormat == WeightFormat::kBf16 && rest != 0) {
    std::array<std::array<std::byte, kLineBytes>, kTileOutputs> ends{};
    WeightRows padded{};
    for (int i = 0; i < kTileOutputs; ++i) {
      std::memcpy(ends[i].data(), rows.values[i] + lines * kLineBytes, rest);
      padded.values[i] = ends[i].data();
    }
    add_line<kFormat, kPacking>(tile, padded, 0, lines * kLineWords * kFields, 0, kEachField);
  }
  for (int line = 0; line < lines; ++line) {
    for (int i = 0; i < kTileOutputs; ++i) prefetcher.advance();
    const int col = line * kLineWords * kFields;
    add_line<kFormat, kPacking>(tile, rows, line * kLineBytes, col, col / kScaleRun * scale_step, kEachField);
  }
  tile.store({out, kRows, kTileOutputs, kGemmOutputs});
  return prefetcher;
}

/// Calls `body` with `rows`, from 1 to `kMost`, as a constant.
template <int kMost, class Body>
void with_rows(int rows, const Body& body) {
  if constexpr (kMost > 0)
    rows == kMost ? body(std::integral_constant<int, kMost>()) : with_rows<kMost - 1>(rows, body);
}

/// Calls `body` with each of the fewest even parts of `rows`, and its size as a constant.
template <int kMost, class Body>
void for_each_row_tile(int rows, const Body& body) {
  const int tiles = ceil_div(rows, kMost);
  for (int tile = 0; tile < tiles; ++tile) {
    const Range part = even_part(rows, tile, tiles);
    with_rows<kMost>(part.size(), [&](auto size) { body(part, size); });
  }
}

HWY_INLINE void write_sums(const float* sums, int count, float* out) { std::copy_n(sums, count, out); }
HWY_INLINE void write_sums(const float* sums, int count, Bf16* out) {
#pragma omp simd simdlen(kGemmOutputs)
  for (int i = 0; i < count; ++i) out[i].bits = to_bf16(sums[i]).bits;
}

template <WeightFormat kFormat, Packing kPacking, class T>
void multiply_block(Matrix<const float> in, const Weight& weight, int first, Matrix<T> out) {
  std::array<WeightRows, kGemmOutputs / kTileOutputs> fours;
  for (int i = 0; i < kGemmOutputs; ++i) {
    const int output = first + std::min(i, out.cols - 1);
    WeightRows& rows = fours[i / kTileOutputs];
    rows.values[i % kTileOutputs] = weight.row(0, output);
    rows.scales[i % kTileOutputs] =
        kFormat == WeightFormat::kBf16 ? nullptr : weight.scales + weight.scale_index(0, output, 0);
  }
  Prefetcher prefetcher{weight.row(0, first + kGemmOutputs), kLineBytes / ceil_div(in.rows, kMostTileRows)};
  for_each_row_tile<kMostTileRows>(in.rows, [&](Range rows, auto size) {
    alignas(kLineBytes) std::array<float, size * kGemmOutputs> sums;
    for (int i = 0; i < kGemmOutputs; i += kTileOutputs) {
      prefetcher = multiply_tile<kFormat, kPacking, size>(in.row_range(rows), weight, fours[i / kTileOutputs],
                                                          prefetcher, &sums[i]);
    }
    for (int row = 0; row < size; ++row) {
      // A constant count makes this one vector.
      out.cols == kGemmOutputs ? write_sums(&sums[row * kGemmOutputs], kGemmOutputs, out.row(rows.begin + row))
                               : write_sums(&sums[row * kGemmOutputs], out.cols, out.row(rows.begin + row));
    }
  });
}

template <int kRows, class D>
HWY_NOINLINE void add_dot_products(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  for (int first = 0; first < b.rows; first += kTileOutputs) {
    std::array<const float*, kTileOutputs> rows{};
    for (int i = 0; i < kTileOutputs; ++i) rows[i] = b.row(std::min(first + i, b.rows - 1));
    Tile<kRows, D> tile(a);
    for (int col = 0; col < a.cols; col += hn::MaxLanes(D())) {
      tile.add(col, {hn::LoadU(D(), rows[0] + col), hn::LoadU(D(), rows[1] + col), hn::LoadU(D(), rows[2] + col),
                     hn::LoadU(D(), rows[3] + col)});
    }
    std::array<float, kRows * kTileOutputs> totals;
    tile.store({totals.data(), kRows, kTileOutputs});
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kTileOutputs && first + i < b.rows; ++i)
        out.row(row)[first + i] += totals[row * kTileOutputs + i];
    }
  }
}

template <int kRows, class D>
HWY_NOINLINE void add_weighted_rows(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  const D d;
  for (int col = 0; col < out.cols; col += hn::MaxLanes(d)) {
    std::array<hn::Vec<D>, kRows> sums;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) sums[row] = hn::LoadU(d, out.row(row) + col);
    for (int k = 0; k < a.cols; ++k) {
      const auto values = hn::LoadU(d, b.row(k) + col);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row] = hn::MulAdd(hn::Set(d, a.row(row)[k]), values, sums[row]);
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) hn::StoreU(sums[row], d, out.row(row) + col);
  }
}

/// Every width is a multiple of these.
using FewLanes = hn::CappedTag<float, kVectorWidth>;

template <class T>
void multiply(Matrix<const float> in, const Weight& weight, int first, Matrix<T> out) {
  using enum WeightFormat;
  using enum Packing;
  const std::array by_format{
      multiplies_pairs() ? multiply_block<kBf16, kBf16Pair, T> : multiply_block<kBf16, kFloat, T>,
      multiply_block<kFp8, kFloat, T>, multiply_block<kMxfp4, kFloat, T>, multiply_block<kInt8, kFloat, T>};
  for (int col = 0; col < out.cols; col += kGemmOutputs) {
    by_format[static_cast<int>(weight.format)](in, weight, first + col,
                                               out.columns({col, std::min(col + kGemmOutputs, out.cols)}));
  }
}

void multiply_to_floats(Matrix<const float> in, const Weight& weight, int first, Matrix<float> out) {
  multiply(in, weight, first, out);
}

void multiply_to_bf16(Matrix<const float> in, const Weight& weight, int first, Matrix<Bf16> out) {
  multiply(in, weight, first, out);
}

void add_product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  for_each_row_tile<8>(a.rows, [&](Range rows, auto size) {
    (b.cols % kLineWords == 0 ? add_weighted_rows<size, Lanes>
                              : add_weighted_rows<size, FewLanes>)(a.row_range(rows), b, out.row_range(rows));
  });
}

void add_product_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  for_each_row_tile<kMostTileRows>(a.rows, [&](Range rows, auto size) {
    (b.cols % kLineWords == 0 ? add_dot_products<size, Lanes> : add_dot_products<size, FewLanes>)(a.row_range(rows), b,
                                                                                                  out.row_range(rows));
  });
}

template <WeightFormat kFormat>
void interleave_as(std::span<const float> values, float* out) {
  constexpr int kFields = 32 / bits_per_value(kFormat);
  constexpr int kLineValues = kLineWords * kFields;
  static constexpr auto kPlaces = [] {
    std::array<uint8_t, kLineValues> places{};
    for (int col = 0; col < kLineValues; ++col) {
      places[col] = quant_place(kFormat, col) % kFields * kLineWords + quant_place(kFormat, col) / kFields;
    }
    return places;
  }();
  for (size_t col = 0; col < values.size(); ++col)
    out[col / kLineValues * kLineValues + kPlaces[col % kLineValues]] = values[col];
}

void pack_pairs(std::span<const float> values, float* out) {
  for (size_t pair = 0; pair < values.size() / 2; ++pair) {
    out[pair] = std::bit_cast<float>(std::bit_cast<uint32_t>(values[2 * pair]) >> 16 |
                                     std::bit_cast<uint32_t>(values[2 * pair + 1]));
  }
}

void interleave(std::span<const float> values, WeightFormat format, float* out) {
  const std::array by_format{multiplies_pairs() ? pack_pairs : interleave_as<WeightFormat::kBf16>,
                             interleave_as<WeightFormat::kFp8>, interleave_as<WeightFormat::kMxfp4>,
                             interleave_as<WeightFormat::kInt8>};
  by_format[static_cast<int>(format)](values, out);
}

}  // namespace
}  // namespace dspark::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dspark::cpu {

HWY_EXPORT(interleave);
HWY_EXPORT(multiply_to_floats);
HWY_EXPORT(multiply_to_bf16);
HWY_EXPORT(add_product);
HWY_EXPORT(add_product_transposed);

int interleaved_width(const Weight& weight) { return weight.runs() * kScaleRun; }

void interleave(std::span<const float> values, WeightFormat format, float* out) {
  HWY_DYNAMIC_DISPATCH(interleave)(values, format, out);
}

void multiply(Matrix<const float> in, const Weight& weight, int first, Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(multiply_to_floats)(in, weight, first, out);
}

void multiply(Matrix<const float> in, const Weight& weight, int first, Matrix<Bf16> out) {
  HWY_DYNAMIC_DISPATCH(multiply_to_bf16)(in, weight, first, out);
}

void add_product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(add_product)(a, b, out);
}

void add_product_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(add_product_transposed)(a, b, out);
}

}  // namespace dspark::cpu
#endif
