// Decoding is bound by reading the weights, so they go from memory to registers once, in their stored format.
//
// A vector of 32-bit words holds 2, 4 or 8 weights a lane. A shift and a mask give one field of every lane as floats.
// That takes the columns out of order, so the input is interleaved to match, once, and no weight is ever shuffled. Four
// weight rows meet up to six input rows in registers. Further input rows find the weights in the L1 cache, while the
// next block of weights is prefetched at the pace of the arithmetic.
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

/// The dot products of `kRows` input rows with four weight rows, lane by lane.
template <int kRows, class D>
class Tile {
 public:
  using Four = std::array<hn::Vec<D>, kTileOutputs>;

  HWY_INLINE explicit Tile(Matrix<const float> in) : in_(in) {
#pragma GCC unroll 8
    for (Four& sums : sums_) sums = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
  }

  HWY_INLINE void add(int col, const Four& weights) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const auto values = hn::LoadU(D(), in_.row(row) + col);
#pragma GCC unroll 4
      for (int i = 0; i < kTileOutputs; ++i) sums_[row][i] = hn::MulAdd(weights[i], values, sums_[row][i]);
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
template <WeightFormat kFormat, int kField>
HWY_INLINE Vector unpack(WordVector words, Vector scale) {
  if constexpr (kFormat == WeightFormat::kBf16) {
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

template <WeightFormat kFormat, int kRows, int... kFields>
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
    (tile.add(col + kFields * kLineWords + word,
              {unpack<kFormat, kFields>(w[0], s[0]), unpack<kFormat, kFields>(w[1], s[1]),
               unpack<kFormat, kFields>(w[2], s[2]), unpack<kFormat, kFields>(w[3], s[3])}),
     ...);
  }
}

template <WeightFormat kFormat, int kRows>
HWY_NOINLINE Prefetcher multiply_tile(Matrix<const float> in, const Weight& weight, const WeightRows& rows,
                                      Prefetcher prefetcher, Matrix<float> out) {
  constexpr int kFields = 32 / bits_per_value(kFormat);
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
    add_line<kFormat>(tile, padded, 0, lines * kLineWords * kFields, 0, kEachField);
  }
  for (int line = 0; line < lines; ++line) {
    for (int i = 0; i < kTileOutputs; ++i) prefetcher.advance();
    const int col = line * kLineWords * kFields;
    add_line<kFormat>(tile, rows, line * kLineBytes, col, col / kScaleRun * scale_step, kEachField);
  }
  tile.store(out);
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

template <WeightFormat kFormat>
void multiply_block(Matrix<const float> in, const Weight& weight, int group, int first, Matrix<float> out) {
  std::array<WeightRows, kGemmOutputs / kTileOutputs> fours{};
  for (int i = 0; i < kGemmOutputs; ++i) {
    const int output = std::min(first + i, weight.outputs - 1);
    WeightRows& rows = fours[i / kTileOutputs];
    rows.values[i % kTileOutputs] = weight.row(group, output);
    if (weight.is_quantised()) rows.scales[i % kTileOutputs] = weight.scales + weight.scale_index(group, output, 0);
  }
  Prefetcher prefetcher{weight.row(group, first + kGemmOutputs), kLineBytes / ceil_div(in.rows, kMostTileRows)};
  for_each_row_tile<kMostTileRows>(in.rows, [&](Range rows, auto size) {
    for (int i = 0; i < kGemmOutputs; i += kTileOutputs) {
      prefetcher = multiply_tile<kFormat, size>(in.row_range(rows), weight, fours[i / kTileOutputs], prefetcher,
                                                out.row_range(rows).columns({i, i + kTileOutputs}));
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

void multiply(Matrix<const float> in, const Weight& weight, int group, Range outputs, Matrix<float> out) {
  constexpr std::array kByFormat{multiply_block<WeightFormat::kBf16>, multiply_block<WeightFormat::kFp8>,
                                 multiply_block<WeightFormat::kMxfp4>, multiply_block<WeightFormat::kInt8>};
  for (int col = 0; col < outputs.size(); col += kGemmOutputs) {
    kByFormat[static_cast<int>(weight.format)](in, weight, group, outputs.begin + col,
                                               out.columns({col, col + kGemmOutputs}));
  }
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

void interleave(std::span<const float> values, WeightFormat format, float* out) {
  constexpr std::array kByFormat{interleave_as<WeightFormat::kBf16>, interleave_as<WeightFormat::kFp8>,
                                 interleave_as<WeightFormat::kMxfp4>, interleave_as<WeightFormat::kInt8>};
  kByFormat[static_cast<int>(format)](values, out);
}

}  // namespace
}  // namespace dspark::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dspark::cpu {

HWY_EXPORT(interleave);
HWY_EXPORT(multiply);
HWY_EXPORT(add_product);
HWY_EXPORT(add_product_transposed);

int interleaved_width(const Weight& weight) { return weight.runs() * kScaleRun; }

void interleave(std::span<const float> values, WeightFormat format, float* out) {
  HWY_DYNAMIC_DISPATCH(interleave)(values, format, out);
}

void multiply(Matrix<const float> in, const Weight& weight, int group, Range outputs, Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(multiply)(in, weight, group, outputs, out);
}

void add_product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(add_product)(a, b, out);
}

void add_product_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(add_product_transposed)(a, b, out);
}

}  // namespace dspark::cpu
#endif
