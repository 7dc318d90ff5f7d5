#include "model/weights/weights.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/file_changes.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "kernels/ops/embed.h"
#include "kernels/ops/linear.h"
#include "kernels/phase.h"
#include "model/weights/quantisers.h"
#include "model/weights/uploader.h"
#include "model/weights/weight_reader.h"

namespace dspark {
namespace {

/// Refuses a file that changed while the table's tensors were read from it.
void check_unchanged(const WeightTable& table, const WeightFiles& files) {
  std::set<std::string_view> checked;
  for (const WeightSpec& entry : table) {
    if (entry.copy_of != nullptr || entry.lent) continue;
    for (const Slice& slice : entry.slices) {
      for (const StoredTensor* tensor : files[slice.tensor].tensors()) {
        if (checked.insert(tensor->file.native()).second) check_mapping(tensor->bytes.data());
      }
    }
  }
}

std::vector<float> read_floats(const WeightSpec& entry, const WeightFiles& files) {
  std::vector<float> values;
  for (const Slice& slice : entry.slices) {
    const StoredMatrix& source = files[slice.tensor];
    const Range rows = slice.held_rows().runs.front();
    const Range cols = slice.held_cols().runs.front();
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int col = cols.begin; col < cols.end; ++col) {
        const auto [line, index] = slice.transposed ? std::pair(col, row) : std::pair(row, col);
        source.decode(line, {index, index + 1}, &values.emplace_back());
        if (!std::isfinite(values.back())) source.refuse_value(values.back(), "fp32");
      }
      values.resize(values.size() + entry.cols() - cols.size());
    }
  }
  return values;
}

}  // namespace

Weights::Weights(WeightTable table, Device& device) : table_(std::move(table)), device_(device), arena_(device) {
  for (const WeightSpec& entry : table_) {
    Held& held = held_.emplace_back(Held{entry.layout()});
    if (entry.fp32) {
      held.floats = arena_.matrix<float>(entry.rows(), entry.cols());
    } else if (held.weight.is_quantised()) {
      held.weight.data = arena_.matrix<uint8_t>(entry.rows(), held.weight.row_bytes()).data;
      held.weight.scales = arena_.array<ScaleWord>(held.weight.scale_words());
    } else {
      // Nothing writes to borrowed rows.
      held.matrix = entry.in_place != nullptr
                        ? Matrix<Bf16>{const_cast<Bf16*>(entry.in_place), entry.rows(), entry.cols()}
                        : arena_.matrix<Bf16>(entry.rows(), entry.cols());
      held.weight.data = held.matrix.data;
    }
    if (entry.copy_of != nullptr) held.error_norms = arena_.array<float>(entry.rows());
  }
}

void Weights::load(const WeightFiles& files, int threads) {
  const Phase phase("load weights");
  Progress progress("loading weights", arena_.bytes());
  Uploader uploader(device_, table_);
  for (size_t i = 0; i < table_.size(); ++i) {
    if (table_[i].fp32) upload_floats(i, read_floats(table_[i], files));
    if (table_[i].fp32 || table_[i].copy_of != nullptr || table_[i].lent) continue;
    const WeightReader reader(table_[i], [&](const Slice& slice) -> auto& { return files[slice.tensor]; });
    uploader.fill(held_[i].weight, [&](const UploadChunk& chunk) {
      reader.read(chunk, threads);
      progress.advance(chunk.layout.bytes());
    });
  }
  check_unchanged(table_, files);
  make_copies(uploader, threads);
  compose();
  device_.wait();
}

void Weights::make_copies(Uploader& uploader, int threads) {
  for (size_t i = 0; i < table_.size(); ++i) {
    if (table_[i].copy_of == nullptr) continue;
    const Matrix<const Bf16> original = matrix(table_[i].copy_of, table_[i].layer);
    Arena host(device_, Memory::kHost);
    const Matrix<Bf16> values = host.matrix<Bf16>(Uploader::chunk_rows(held_[i].weight), original.cols);
    const Matrix<float> norms = host.matrix<float>(1, original.rows);
    uploader.fill(held_[i].weight, [&](const UploadChunk& chunk) {
      device_.copy(values.first_rows(chunk.rows.size()), original.row_range(chunk.rows));
      device_.wait();
      parallel_for(threads, chunk.rows.size(), [&](int64_t index) {
        const int row = chunk.rows.begin + static_cast<int>(index);
        norms.data[row] =
            encode_int8({values.row(index), values.row(index + 1)}, reinterpret_cast<int8_t*>(chunk.quants_at(row, 0)),
                        &chunk.scale_at(row, 0), chunk.layout.group_rows);
      });
    });
    device_.copy(Matrix<float>{held_[i].error_norms, 1, original.rows}, norms);
    device_.wait();
  }
}

void Weights::compose() {
  for (size_t i = 0; i < table_.size(); ++i) {
    const auto& [rows, left, right] = table_[i].composed;
    if (rows == 0) continue;
    const Matrix<Bf16> whole = held_[i].matrix;
    device_.run(Linear{matrix(left, table_[i].layer), linear(right, table_[i].layer),
                       whole.row_range({whole.rows - rows, whole.rows})});
  }
}

void Weights::upload_floats(size_t index, const std::vector<float>& values) {
  const Matrix<float> floats = held_[index].floats;
  device_.copy(floats, {values.data(), floats.rows, floats.cols});
  device_.wait();
}

const Weights::Held& Weights::find(std::string_view name, int layer) const {
  const auto matches = [&](const WeightSpec& entry) { return entry.name == name && entry.layer == layer; };
  const auto found = std::ranges::find_if(table_, matches);
  if (found == table_.end()) fail("the weight table has no {} for layer {}", name, layer);
  return held_[found - table_.begin()];
}

void Weights::gather_rows(std::string_view name, std::span<const int32_t> indices, int first_row) {
  const Matrix<Bf16> all = find(name, kNoLayer).matrix;
  device_.run(Embed{
      indices.data(), all, {0, first_row}, all.row_range(Range{0, static_cast<int>(indices.size())}.moved(first_row))});
  device_.wait();
}

}  // namespace dspark
