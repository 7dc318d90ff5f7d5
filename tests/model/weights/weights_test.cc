#include "model/weights/weights.h"

#include <cmath>
#include <set>

#include "kernels/devices.h"
#include "model/weights/uploader.h"
#include "model/weights/weight_reader.h"
#include "tests/support/devices.h"
#include "tests/support/held_weights.h"
#include "tests/support/refusal.h"
#include "tests/support/safetensors_writer.h"
#include "tests/support/tiny_model.h"

namespace dspark::test {
namespace {

constexpr int kThreads = 2;

double norm_of(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

/// Stands in for a stored tensor too large to write.
class NoiseMatrix final : public StoredMatrix {
 public:
  explicit NoiseMatrix(int64_t width) : width_(width) {}

  void decode(int row, Range columns, float* out) const override {
    for (int i = 0; i < columns.size(); ++i) out[i] = FillNoise().value(row * width_ + columns.begin + i);
  }

 private:
  int64_t width_;
};

class WeightsOn : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (IsSkipped() || HasFailure()) return;
    device = GetParam() == DeviceKind::kCpu
                 ? make_cpu_device(kThreads)
                 : make_cuda_device(survey_gpus().gpus.front(), Seconds(60), KernelSet::kAuto);
  }

  static WeightSpec entry(const char* name, WeightFormat format, int rows, int cols, int groups = 1) {
    return {.name = name, .slices = {{{"x.weight"}, whole(rows), whole(cols)}}, .groups = groups, .format = format};
  }

  static WeightTable with_coarse_copy(int rows, int cols) {
    WeightTable table{entry("x", WeightFormat::kBf16, rows, cols), entry("copy", WeightFormat::kInt8, rows, cols)};
    table[1].copy_of = "x";
    return table;
  }

  /// Returns the matrix that was stored.
  reference::Matrix load(Weights& weights, const WeightTable& table, const std::vector<float>& values) {
    const std::vector<int64_t> shape = table[0].slices[0].stored_shapes().front();
    write_checkpoint(folder.path(), {{"x.weight", float_tensor(FloatType::kF32, shape, values)}});
    const WeightFiles files(table, folder.path());
    weights.load(files, kThreads);
    return reference::Matrix(*files[{"x.weight"}].tensors()[0]);
  }

  void expect_coarse_copy(const Weights& weights, Range rows) {
    const reference::Matrix original = HeldWeight(weights.linear("x"), *device, rows).values;
    const HeldWeight copy(weights.linear("copy"), *device, rows);
    const int inputs = original.columns();
    std::vector<float> bounds(original.rows());
    device->copy(Matrix<float>{bounds.data(), 1, rows.size()},
                 {weights.error_norms("copy") + rows.begin, 1, rows.size()});
    device->wait();
    for (int row = 0; row < original.rows(); ++row) {
      std::vector<double> errors(copy.values[row].begin(), copy.values[row].end());
      for (int first = 0; first < inputs; first += 128) {
        const auto run = original[row].subspan(first, std::min(128, inputs - first));
        const double step = std::max(std::ranges::max(run), -std::ranges::min(run)) / 127;
        for (int k = first; k < first + std::ssize(run); ++k) {
          errors[k] -= original[row][k];
          ASSERT_LE(std::abs(errors[k]), 0.5001 * step) << row << ", " << k;
          ASSERT_LE(std::abs(copy.quants[row][k]), 127);
        }
      }
      const double exact = norm_of(errors) + inputs * 0x1p-23 * (norm_of(original[row]) + norm_of(copy.values[row]));
      ASSERT_GE(bounds[row], exact) << row;
      ASSERT_LE(bounds[row], exact * (1 + 1e-6) + 1e-44) << row;
    }
  }

  ScratchFolder folder;
  std::unique_ptr<Device> device;
};

TEST_P(WeightsOn, QuantiseTiesZerosAndExtremesAsTheRulesSay) {
  constexpr int kRows = 256;
  constexpr int kCols = 256;
  std::vector<float> values(size_t{kRows} * kCols);
  for (int row = 0; row < 128; ++row) {
    for (int k = 0; k < 128; ++k) {
      // Eighths under a scale of 1 hold every kind of tie. The rows' maxima pass 1.75 times a power of two.
      values[row * kCols + k] = k == 0 ? 3.5F * static_cast<float>(row + 1) : static_cast<float>((k - 64) * row) / 32;
      values[row * kCols + 128 + k] = std::ldexp(static_cast<float>(k - 70), row - 140);
      values[(128 + row) * kCols + k] = std::ldexp(static_cast<float>(k - 28) * 1.125F, 23 - row);
    }
  }
  for (const WeightFormat format : {WeightFormat::kFp8, WeightFormat::kMxfp4}) {
    const WeightTable table{entry("x", format, kRows, kCols)};
    Weights weights(table, *device);
    const reference::Matrix stored = load(weights, table, values);
    EXPECT_TRUE(holds_amid_zeros(HeldWeight(weights.linear("x"), *device).values, as_held(stored, format)));
  }
}

TEST_P(WeightsOn, RefuseAValueThatTheFormatCannotHold) {
  const auto expect_refused = [&](WeightFormat format, float value, const char* reason) {
    const WeightTable table{entry("x", format, 1, 2)};
    Weights weights(table, *device);
    EXPECT_THAT([&] { load(weights, table, {1, value}); }, refuses_with("x.weight", reason));
  };
  expect_refused(WeightFormat::kFp8, NAN, "NaN");
  expect_refused(WeightFormat::kMxfp4, -INFINITY, "infinite");
  expect_refused(WeightFormat::kMxfp4, 7 * 0x1p27F, "too large for mxfp4");
  expect_refused(WeightFormat::kBf16, 0x1.FFp127F, "too large for bf16");
}

// Noise depends on the stored place alone, so a small part shows what the same rows of a large matrix must hold.
TEST_P(WeightsOn, JoinChunksWithinAndAcrossGroups) {
  constexpr int kCols = 8192;
  struct Case {
    WeightFormat format;
    int outputs;
    int groups;
  };
  for (const auto [format, outputs, groups] :
       {Case{WeightFormat::kFp8, 6400, 2}, Case{WeightFormat::kFp8, 6200, 2}, Case{WeightFormat::kMxfp4, 4104, 3}}) {
    WeightTable table{entry("x", format, groups * outputs, kCols, groups)};
    const int chunk = Uploader::chunk_rows(table[0].layout());
    ASSERT_LT(chunk, groups * outputs);
    const std::array starts{chunk - 8, outputs - 8, chunk, outputs, groups * outputs - 8};
    for (const int start : starts) {
      table.push_back(entry("part", format, groups * outputs, kCols));
      table.back().layer = start;
      table.back().slices[0].rows.runs = {{start, start + 8}};
    }
    Weights weights(table, *device);
    const NoiseMatrix stored(kCols);
    Uploader uploader(*device, table);
    for (const WeightSpec& entry : table) {
      const WeightReader reader(entry, [&](const Slice& /*slice*/) -> auto& { return stored; });
      uploader.fill(weights.linear(entry.name, entry.layer),
                    [&](const UploadChunk& rows) { reader.read(rows, kThreads); });
    }
    device->wait();
    for (const int start : starts) {
      EXPECT_TRUE(holds_amid_zeros(HeldWeight(weights.linear("x"), *device, {start, start + 8}).values,
                                   HeldWeight(weights.linear("part", start), *device).values))
          << outputs << " outputs, from row " << start;
    }
  }
}

TEST_P(WeightsOn, AreRandomAtATrainedModelsScaleWithNoTwoRowsAlike) {
  for (const WeightFormat format : {WeightFormat::kFp8, WeightFormat::kMxfp4}) {
    Weights weights({entry("x", format, 2000, 96)}, *device);
    weights.randomise(kThreads);
    const reference::Matrix values = HeldWeight(weights.linear("x"), *device).values;
    std::set<std::vector<double>> rows;
    for (int row = 0; row < values.rows(); ++row) rows.emplace(values[row].begin(), values[row].end());
    EXPECT_EQ(rows.size(), 2000);
    EXPECT_NEAR(norm_of(values.values()) / std::sqrt(2000), 1, 0.05);
  }
}

TEST_P(WeightsOn, BoundTheErrorOfACoarseCopy) {
  const WeightTable table = with_coarse_copy(40, 328);
  Weights weights(table, *device);
  weights.randomise(kThreads);
  expect_coarse_copy(weights, {0, 40});

  std::vector<float> values = noise("coarse", int64_t{40} * 328, 1);
  std::fill_n(values.begin(), 328 + 128, 0);
  values.back() = 1e4F;
  load(weights, table, values);
  expect_coarse_copy(weights, {0, 40});
  EXPECT_EQ(weights.error_norms("x"), nullptr);
}

TEST_P(WeightsOn, JoinTheChunksOfACoarseCopy) {
  const WeightTable table = with_coarse_copy(6160, 8192);
  const int chunk = Uploader::chunk_rows(table[1].layout());
  ASSERT_LT(chunk, 6160);
  Weights weights(table, *device);
  weights.randomise(kThreads);
  expect_coarse_copy(weights, {chunk - 8, 6160});
}

DSPARK_ON_EACH_DEVICE(WeightsOn);

}  // namespace
}  // namespace dspark::test
