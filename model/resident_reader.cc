#include "model/resident_reader.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/parallel.h"

namespace dspark {

ResidentReader::ResidentReader(const Resident& resident, const WeightFiles& files) {
  for (const Slice& slice : resident.slices) {
    const StoredTensor& tensor = files[slice.tensor];
    const FloatType type = tensor.float_type();
    for (const Range run : slice.resident_rows().runs) {
      for (int index = run.begin; index < run.end; ++index) origins_.push_back({&slice, &tensor, type, index});
      origins_.resize(origins_.size() + slice.resident_rows().room(run) - run.size());
    }
  }
}

void ResidentReader::read(Range rows, Matrix<Bf16> out, int threads) const {
  std::atomic<const StoredTensor*> broken = nullptr;
  parallel_for(threads, rows.size(), [&](int64_t i) {
    const Origin& origin = origins_[rows.begin + i];
    const std::span<Bf16> row(out.row(i), out.cols);
    read_row(origin, row);
    if (!all_finite(row)) broken = origin.tensor;
  });
  if (const StoredTensor* tensor = broken) {
    refuse("{}: {} holds a NaN or an infinite value; the file is damaged", tensor->file.string(), tensor->name);
  }
}

void ResidentReader::read_row(const Origin& origin, std::span<Bf16> out) {
  if (origin.slice == nullptr) {
    std::ranges::fill(out, Bf16{});
    return;
  }
  const Slice& slice = *origin.slice;
  const auto stored = [&](int64_t row, int64_t col) {
    return origin.tensor->bytes.data() + (row * slice.cols.extent + col) * size_of(origin.type);
  };
  for (const Range run : slice.resident_cols().runs) {
    if (slice.transposed) {
      for (int i = 0; i < run.size(); ++i) {
        convert_to_bf16(stored(run.begin + i, origin.index), origin.type, out.subspan(i, 1));
      }
    } else {
      convert_to_bf16(stored(origin.index, run.begin), origin.type, out.first(run.size()));
    }
    const int room = slice.resident_cols().room(run);
    std::ranges::fill(out.first(room).subspan(run.size()), Bf16{});
    out = out.subspan(room);
  }
}

}  // namespace dspark
