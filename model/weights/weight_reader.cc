#include "model/weights/weight_reader.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"

namespace dspark {
namespace {

/// A tile's rows of this many floats stay in a core's cache.
constexpr int kTileColumns = 1024;

/// Cuts a span at every `step` places from `origin`, which lies at or before its beginning.
void cut(const Span& span, int origin, int step, std::vector<Span>& pieces) {
  for (int begin = origin; begin < span.places.end; begin += step) {
    pieces.push_back(span.part({begin, begin + step}));
  }
}

std::vector<Span> row_pieces(const Axis& axis, int first_row) {
  std::vector<Span> pieces;
  for (const Span& span : axis.spans(first_row)) {
    cut(span, span.places.begin - axis.place_in_tile(span.stored().begin), kScaleRun, pieces);
  }
  return pieces;
}

std::vector<Span> column_pieces(const Slice& slice, WeightFormat format) {
  const Axis& axis = slice.held_cols();
  std::vector<Span> spans = axis.spans();
  if (format != WeightFormat::kBf16) {
    const int group = format == WeightFormat::kMxfp4 ? kMxfp4Block : kScaleRun;
    if (spans.size() > 1 || axis.place_in_tile(spans[0].stored().begin) % group != 0) {
      fail("this rank's columns of {} do not lie on the grid of {}'s scales", slice.tensor.name, name_of(format));
    }
    spans[0].places.end = round_up(spans[0].places.end, kScaleRun);
  }
  std::vector<Span> pieces;
  for (const Span& span : spans) cut(span, span.places.begin, kTileColumns, pieces);
  return pieces;
}

}  // namespace

WeightReader::WeightReader(const WeightSpec& entry, const std::function<const StoredMatrix&(const Slice&)>& source_of) {
  int first_row = 0;
  for (const Slice& slice : entry.slices) {
    const StoredMatrix& source = source_of(slice);
    const std::vector<Span> across = column_pieces(slice, entry.format);
    for (const Span& rows : row_pieces(slice.held_rows(), first_row)) {
      for (const Span& columns : across) tiles_.push_back({&slice, &source, rows, columns});
    }
    first_row += slice.held_rows().room();
  }
}

void WeightReader::read(const UploadChunk& chunk, int threads) const {
  const auto first =
      std::ranges::partition_point(tiles_, [&](const Tile& tile) { return tile.rows.places.end <= chunk.rows.begin; });
  const auto last =
      std::ranges::partition_point(tiles_, [&](const Tile& tile) { return tile.rows.places.begin < chunk.rows.end; });
  std::vector<std::optional<float>> misfits(last - first);
  parallel_for(threads, last - first, [&](int64_t i) {
    Tile tile = first[i];
    tile.rows = tile.rows.part(chunk.rows);
    misfits[i] = write_tile(tile, chunk);
  });
  for (int64_t i = 0; i < last - first; ++i) {
    if (misfits[i]) first[i].source->refuse_value(*misfits[i], name_of(chunk.layout.format));
  }
}

}  // namespace dspark
