#include "tests/support/held_weights.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "kernels/mxfp4_word.h"
#include "runtime/engine/download.h"
#include "tests/reference/quantisation.h"
#include "tests/support/quants.h"

namespace dspark::test {
namespace {

int code_at(const uint8_t* row, WeightFormat format, int column) {
  const int place = quant_place(format, column);
  if (format == WeightFormat::kBf16) return row[2 * place] + 256 * row[2 * place + 1];
  if (format == WeightFormat::kMxfp4) {
    int code = 0;
    for (int bit = 0; bit < 4; ++bit) {
      const int at = place / 4 * 16 + mxfp4_bit_place(place % 4, bit);
      code |= (row[at / 8] >> at % 8 & 1) << bit;
    }
    return code;
  }
  return format == WeightFormat::kInt8 ? static_cast<int8_t>(row[place]) : row[place];
}

double value_of(int code, WeightFormat format, ScaleWord scale, int column) {
  if (format == WeightFormat::kBf16) return std::bit_cast<float>(code << 16);
  if (format == WeightFormat::kMxfp4) return reference::e2m1_value(code) * scale_of(format, scale, column);
  return (format == WeightFormat::kFp8 ? reference::e4m3_value(code) : code) * scale_of(format, scale, column);
}

}  // namespace

HeldWeight::HeldWeight(const Weight& weight, Device& device, Range rows)
    : quants(rows.size(), weight.row_bytes() * 8 / bits_per_value(weight.format)), values(quants) {
  const auto bytes = download<const uint8_t>(
      device, {reinterpret_cast<const uint8_t*>(weight.row(0, rows.begin)), quants.rows(), weight.row_bytes()});
  const auto scales = download<const ScaleWord>(device, {weight.scales, 1, static_cast<int>(weight.scale_words())});
  for (int row = 0; row < quants.rows(); ++row) {
    const auto [group, output] = std::div(rows.begin + row, weight.outputs);
    for (int column = 0; column < quants.columns(); ++column) {
      const int64_t index = weight.scale_index(group, output, column / kScaleRun);
      const int code = code_at(&bytes[int64_t{row} * weight.row_bytes()], weight.format, column);
      quants[row][column] = code;
      values[row][column] = value_of(code, weight.format, weight.is_quantised() ? scales.at(index) : 0, column);
    }
  }
}

testing::AssertionResult holds_amid_zeros(const reference::Matrix& held, const reference::Matrix& expected,
                                          int padding) {
  if (held.rows() < expected.rows() || held.columns() < padding + expected.columns()) {
    return testing::AssertionFailure() << "it holds only " << held.rows() << " x " << held.columns();
  }
  for (int row = 0; row < held.rows(); ++row) {
    for (int column = 0; column < held.columns(); ++column) {
      const bool inside = row < expected.rows() && column >= padding && column < padding + expected.columns();
      if (const double wanted = inside ? expected[row][column - padding] : 0; held[row][column] != wanted) {
        return testing::AssertionFailure()
               << "row " << row << ", column " << column << " is " << held[row][column] << ", not " << wanted;
      }
    }
  }
  return testing::AssertionSuccess();
}

reference::Matrix as_held(const reference::Matrix& stored, WeightFormat format) {
  if (format == WeightFormat::kBf16) return reference::as_bf16(stored);
  return format == WeightFormat::kFp8 ? reference::as_fp8_tiles(stored) : reference::as_mxfp4(stored);
}

}  // namespace dspark::test
