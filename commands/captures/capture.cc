#include "commands/captures/capture.h"

#include <span>

#include "base/error.h"
#include "base/float_types.h"
#include "base/stable_hash.h"
#include "runtime/drafter/packed_taps.h"

namespace dspark {
namespace {

std::span<const std::byte> row_at(const Taps& taps, int position) {
  return {static_cast<const std::byte*>(row_range(taps, {position, position + 1}).data),
          static_cast<size_t>(packed_row_bytes(taps))};
}

}  // namespace

Taps Capture::read(Range positions) const {
  std::vector<Bf16> row(static_cast<size_t>(taps.taps) * taps.width);
  for (int position = positions.begin; position < positions.end; ++position) {
    convert_to_bf16(row_at(taps, position).data(), taps.type, row);
    if (!all_finite(row)) {
      refuse("{}: the taps of position {} hold NaN or infinity; capture it again", source, position);
    }
  }
  return row_range(taps, positions);
}

uint64_t Capture::fingerprint() const {
  StableHash hash;
  hash.add(std::as_bytes(std::span(tokens)));
  if (scored) hash.add(std::as_bytes(std::span(*scored)));
  if (taps.rows > 0) hash.add(row_at(taps, 0));
  return hash.value();
}

}  // namespace dspark
