#include "model/weights/weight_table.h"

#include <numeric>

#include "model/weights/shard.h"

namespace dspark {
namespace {

/// Whether each of its tiles lies in one stored tile, so that its rows can share their scales.
bool lies_on_tiles(const WeightSpec& entry) {
  const int outputs = entry.rows() / entry.groups;
  int first_row = 0;
  for (const Slice& slice : entry.slices) {
    const Axis& axis = slice.held_rows();
    for (const Span& span : axis.spans(first_row)) {
      const int output = span.places.begin % outputs;
      if (output % kScaleRun != 0 || axis.place_in_tile(span.stored().begin) != 0) return false;
      if (output + span.places.size() > outputs && outputs % kScaleRun != 0) return false;
    }
    first_row += axis.room();
  }
  return true;
}

}  // namespace

std::vector<Span> Axis::spans(int first_place) const {
  std::vector<Span> all;
  int place = first_place + padding;
  for (const Range run : runs) {
    const Range kept{place, place + run.size()};
    const int shift = run.begin - place;
    if (all.empty() || all.back().kept.end != place || all.back().shift != shift) {
      all.push_back({{all.empty() ? first_place : place, 0}, kept, shift});
    }
    place += extent == 0 ? 1 : padded(run);
    all.back().places.end = place;
    all.back().kept.end = kept.end;
  }
  return all;
}

Axis whole(int extent) { return part(extent, {0, extent}); }

Axis part(int extent, Range kept) { return {extent, {kept}}; }

Axis lone_part(int extent, Range kept) { return {.extent = extent, .runs = {kept}, .grid = kept}; }

Axis sections(const std::vector<int>& widths, int count, Range kept) {
  const int period = std::reduce(widths.begin(), widths.end());
  Axis axis{count * period, {}};
  for (int begin = kept.begin * period; begin < kept.end * period;) {
    for (const int width : widths) {
      axis.runs.push_back({begin, begin + width});
      begin += width;
    }
  }
  return axis;
}

Shapes Slice::stored_shapes() const {
  if (!shapes.empty()) return shapes;
  return {rows.extent == 0 ? std::vector<int64_t>{cols.extent} : std::vector<int64_t>{rows.extent, cols.extent}};
}

int WeightSpec::rows() const {
  int total = composed.rows;
  for (const Slice& slice : slices) total += fp32 ? slice.held_rows().runs.front().size() : slice.held_rows().room();
  return total;
}

Weight WeightSpec::layout() const {
  return {.outputs = rows() / groups,
          .inputs = cols(),
          .groups = groups,
          .format = format,
          .tiled = format == WeightFormat::kFp8 && lies_on_tiles(*this),
          .name = name};
}

int64_t WeightSpec::bytes() const {
  if (fp32) return int64_t{sizeof(float)} * rows() * cols();
  const Weight weight = layout();
  const int64_t norms = copy_of != nullptr ? rows() * int64_t{sizeof(float)} : 0;
  return int64_t{rows()} * weight.row_bytes() + weight.scale_words() * int64_t{sizeof(ScaleWord)} + norms;
}

int64_t bytes_of(const WeightTable& table) {
  int64_t total = 0;
  for (const WeightSpec& entry : table) total += entry.in_place != nullptr ? 0 : entry.bytes();
  return total;
}

}  // namespace dspark
