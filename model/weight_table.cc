#include "model/weight_table.h"

#include <numeric>

#include "model/shard.h"

namespace dspark {

int Axis::room(Range run) const { return extent == 0 ? 1 : padded(run); }

int Axis::room() const {
  int total = 0;
  for (const Range run : runs) total += room(run);
  return total;
}

Axis whole(int extent) { return part(extent, {0, extent}); }

Axis part(int extent, Range kept) { return {extent, {kept}}; }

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

std::vector<int64_t> Slice::stored_shape() const {
  if (rows.extent == 0) return {cols.extent};
  return {rows.extent, cols.extent};
}

int Resident::rows() const {
  int total = 0;
  for (const Slice& slice : slices) total += slice.resident_rows().room();
  return total;
}

}  // namespace dspark
