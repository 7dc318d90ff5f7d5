#include "commands/captures/columns.h"

#include <cstring>
#include <string_view>

#include "base/error.h"

namespace dspark {
namespace {

/// Twice Kimi K3's context. It bounds the time and the memory that opening a capture can take.
constexpr int64_t kMaxStoredRows = 1 << 21;

template <class Integer>
int64_t load(std::span<const std::byte> bytes, int64_t index) {
  Integer value = 0;
  std::memcpy(&value, &bytes[index * sizeof(value)], sizeof(value));
  return value;
}

/// Counted from the first of `rows`.
std::vector<Range> runs_of_ones(const Column& mask, Range rows, std::string_view name, const std::string& source) {
  std::vector<Range> runs;
  for (int position = 0; position < rows.size(); ++position) {
    const int64_t value = mask[rows.begin + position];
    if (value == 0) continue;
    if (value != 1) refuse("{}: {}[{}] is {}, but must be 0 or 1", source, name, rows.begin + position, value);
    if (runs.empty() || runs.back().end != position) runs.push_back({position, position});
    ++runs.back().end;
  }
  return runs;
}

Range without_padding(const Column& attention_mask, Range stored, const std::string& source) {
  const std::vector<Range> runs = runs_of_ones(attention_mask, stored, "attention_mask", source);
  if (runs.size() > 1) {
    refuse("{}: attention_mask[{}] is 0 between tokens, but padding must be at the start or the end", source,
           runs.front().end);
  }
  return runs.empty() ? Range{} : runs.front();
}

}  // namespace

int64_t Column::operator[](int64_t row) const {
  if (width == 1) return load<uint8_t>(bytes, row);
  return width == 4 ? load<int32_t>(bytes, row) : load<int64_t>(bytes, row);
}

void read_columns(const Columns& columns, const DrafterConfig& config, Capture& capture) {
  if (columns.tokens.size() > kMaxStoredRows) {
    refuse("{}: its {} tokens are over the limit of {}", capture.source, columns.tokens.size(), kMaxStoredRows);
  }
  const Range stored{0, static_cast<int>(columns.tokens.size())};
  const Range rows = columns.attention_mask ? without_padding(*columns.attention_mask, stored, capture.source) : stored;
  if (rows.size() > config.max_positions) {
    refuse("{}: its {} tokens exceed the drafter's max_position_embeddings of {}; shorten it", capture.source,
           rows.size(), config.max_positions);
  }
  capture.taps.rows = rows.size();
  capture.left_padding = rows.begin;
  capture.right_padding = stored.end - rows.end;

  capture.tokens.reserve(rows.size());
  for (int row = rows.begin; row < rows.end; ++row) {
    const int64_t token = columns.tokens[row];
    if (token < 0 || token >= config.vocabulary) {
      refuse("{}: token {} at position {} is outside the drafter's vocabulary of {}; is it another model's capture?",
             capture.source, token, capture.tokens.size(), config.vocabulary);
    }
    capture.tokens.push_back(static_cast<int32_t>(token));
  }
  if (columns.loss_mask) capture.scored = scored_runs(*columns.loss_mask, capture, capture.source);
}

std::vector<Range> scored_runs(const Column& mask, const Capture& capture, const std::string& mask_source) {
  const Range rows{0, capture.taps.rows};
  const bool padded = mask.size() == capture.left_padding + rows.size() + capture.right_padding;
  if (!padded && mask.size() != rows.size()) {
    refuse("{}: loss_mask has {} values, but {} has {} tokens", mask_source, mask.size(), capture.source, rows.size());
  }
  return runs_of_ones(mask, rows.moved(padded ? capture.left_padding : 0), "loss_mask", mask_source);
}

}  // namespace dspark
