// The files are the compressed-tensors package's own, and so are the values expected: see data/make_compressed.py.

#include "kernels/devices.h"
#include "model/weights/weights.h"
#include "tests/support/held_weights.h"
#include "tests/support/process.h"
#include "tests/support/refusal.h"
#include "tests/support/safetensors_writer.h"

namespace dspark::test {
namespace {

namespace fs = std::filesystem;

constexpr int kOutputs = 12;
constexpr int kInputs = 48;

fs::path fixture(const char* name) { return source_dir() / "tests/model/data/compressed" / name; }

/// One rank's part of each matrix that `original` holds, from the files in `folder`.
std::map<std::string, reference::Matrix> load(const fs::path& original, const fs::path& folder,
                                              Range rows = {0, kOutputs}, Range columns = {0, kInputs}) {
  const SafetensorsFile decoded(original / "decoded.safetensors");
  WeightTable table;
  for (const auto& [name, tensor] : decoded.tensors()) {
    table.push_back({.name = name.c_str(), .slices = {{{name}, part(kOutputs, rows), part(kInputs, columns)}}});
  }
  const std::unique_ptr<Device> device = make_cpu_device(1);
  Weights weights(table, *device);
  weights.load(WeightFiles(table, folder), 1);
  std::map<std::string, reference::Matrix> loaded;
  for (const WeightSpec& entry : table) loaded[entry.name] = HeldWeight(weights.linear(entry.name), *device).values;
  return loaded;
}

TEST(CompressedTensors, DecodesAsThePackageDoes) {
  size_t matrices = 0;
  for (const char* name : {"w4a16", "fp8", "mixed"}) {
    const SafetensorsFile decoded(fixture(name) / "decoded.safetensors");
    for (const auto& [rows, columns] : {std::pair<Range, Range>{{0, kOutputs}, {0, kInputs}}, {{3, 11}, {5, 37}}}) {
      for (const auto& [weight, values] : load(fixture(name), fixture(name), rows, columns)) {
        const reference::Matrix expected = reference::Matrix(decoded.tensor(weight))
                                               .take_rows(rows.begin, rows.size())
                                               .take_columns(columns.begin, columns.size());
        EXPECT_TRUE(holds_amid_zeros(values, expected)) << name << ": " << weight;
        ++matrices;
      }
    }
  }
  EXPECT_EQ(matrices, 2 * 7);
}

/// Loads a fixture after `spoil` has had its way with the tensors.
auto loading(const char* name, const std::function<void(TensorMap&)>& spoil, const char* config_of = nullptr) {
  return [=] {
    const SafetensorsFile file(fixture(name) / "model.safetensors");
    TensorMap tensors;
    for (const auto& [key, tensor] : file.tensors()) {
      tensors[key] = {
          tensor.dtype, tensor.shape, {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()}};
    }
    spoil(tensors);
    const ScratchFolder folder;
    write_checkpoint(folder.path(), tensors);
    fs::copy(fixture(config_of != nullptr ? config_of : name) / "config.json", folder.path());
    load(fixture(name), folder.path());
  };
}

TEST(CompressedTensors, RefusesTensorsThatDoNotFitTheConfigByName) {
  EXPECT_THAT(loading("w4a16", [](TensorMap& x) { x.erase("x.weight_scale"); }),
              refuses_with("x.weight_scale", "missing"));
  EXPECT_THAT(loading("w4a16", [](TensorMap& x) { x["x.weight_scale"].shape = {3, kOutputs}; }),
              refuses_with("x.weight_scale", "[12, 3]"));
  EXPECT_THAT(loading("w4a16", [](TensorMap& x) { x["x.weight_g_idx"] = x["x.weight_shape"]; }),
              refuses_with("x.weight_g_idx", "no use"));
  EXPECT_THAT(loading("fp8", [](TensorMap& x) { x["x.weight_scale"].bytes.replace(0, 2, "\xFF\xFF"); }),
              refuses_with("x.weight_scale", "NaN"));
  EXPECT_THAT(loading("fp8", [](TensorMap&) {}, "w4a16"), refuses_with("x.weight", "config_groups"));
}

}  // namespace
}  // namespace dspark::test
