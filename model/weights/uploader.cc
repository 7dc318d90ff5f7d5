#include "model/weights/uploader.h"

#include <algorithm>

namespace dspark {
namespace {

constexpr int64_t kChunkBytes = 48 << 20;

/// How these rows of `weight` lie in a chunk.
Weight chunk_layout(const Weight& weight, Range rows) {
  Weight layout = weight;
  layout.outputs = layout.group_rows = std::min(rows.size(), weight.outputs);
  layout.groups = rows.size() / layout.outputs;
  return layout;
}

int64_t quant_bytes(const Weight& layout) { return int64_t{layout.groups} * layout.outputs * layout.row_bytes(); }

}  // namespace

Uploader::Uploader(Device& device, const WeightTable& table) : device_(device), arena_(device, Memory::kHost) {
  int64_t capacity = 0;
  for (const WeightSpec& entry : table) {
    const Weight weight = entry.layout();
    const Weight layout = chunk_layout(weight, {0, chunk_rows(weight)});
    capacity = std::max(capacity, quant_bytes(layout) + layout.scale_words() * int64_t{sizeof(ScaleWord)});
  }
  for (uint8_t*& buffer : buffers_) buffer = arena_.array<uint8_t>(capacity);
}

int Uploader::chunk_rows(const Weight& weight) {
  const auto fitting = static_cast<int>(kChunkBytes / weight.row_bytes());
  if (fitting >= weight.outputs) return std::min(fitting / weight.outputs, weight.groups) * weight.outputs;
  const int granule = weight.tiled ? kScaleRun : 1;
  return std::min(std::max(fitting / granule, 1) * granule, weight.outputs);
}

void Uploader::fill(const Weight& weight, const std::function<void(const UploadChunk&)>& make) {
  const int most = chunk_rows(weight);
  const int total = weight.groups * weight.outputs;
  for (Range rows; rows.end < total;) {
    const int limit = most >= weight.outputs ? total : round_up(rows.end + 1, weight.outputs);
    rows = {rows.end, std::min(rows.end + most, limit)};
    const Weight layout = chunk_layout(weight, rows);
    const UploadChunk chunk{rows, layout, buffers_[0], reinterpret_cast<ScaleWord*>(buffers_[0] + quant_bytes(layout))};
    std::fill_n(chunk.scales, layout.scale_words(), 0);
    make(chunk);
    device_.wait();
    send(chunk, weight);
    std::swap(buffers_[0], buffers_[1]);
  }
}

void Uploader::send(const UploadChunk& chunk, const Weight& weight) {
  const Weight& from = chunk.layout;
  const int output = chunk.rows.begin % weight.outputs;
  const Weight to = weight.only(chunk.rows.begin / weight.outputs).rows({output, output + from.outputs});
  // A Weight is a view for kernels, which only read.
  auto* quants = static_cast<uint8_t*>(const_cast<void*>(to.data));
  auto* scales = const_cast<ScaleWord*>(to.scales);

  device_.copy(Matrix<uint8_t>{quants, chunk.rows.size(), from.row_bytes()},
               {chunk.quants, chunk.rows.size(), from.row_bytes()});
  if (!weight.is_quantised()) return;
  const int length = weight.tiled ? static_cast<int>(from.scale_words()) : from.outputs;
  const int pieces = weight.tiled ? 1 : from.groups * from.runs();
  device_.copy(Matrix<ScaleWord>{scales, pieces, length, weight.tiled ? length : weight.group_rows},
               {chunk.scales, pieces, length});
}

}  // namespace dspark
