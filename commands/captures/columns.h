#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "commands/captures/capture.h"
#include "model/drafter/drafter_config.h"

namespace dspark {

/// One integer for each stored row of a capture, as they lie in its file. They need not be aligned.
struct Column {
  std::span<const std::byte> bytes;
  /// Bytes a value: 1 (unsigned), 4 or 8.
  int width = 1;

  int64_t size() const { return std::ssize(bytes) / width; }
  int64_t operator[](int64_t row) const;
};

/// What a layout stores beside the taps. All have the same size.
struct Columns {
  Column tokens;
  std::optional<Column> attention_mask;
  std::optional<Column> loss_mask;
};

/// Completes a capture whose `taps` point at the first stored row: leaves out the padding, and reads the tokens and the
/// scored runs. Refuses what does not fit the drafter.
void read_columns(const Columns& columns, const DrafterConfig& config, Capture& capture);

/// The runs of ones in a loss mask, which has a value for each of the capture's tokens, with or without its padding.
std::vector<Range> scored_runs(const Column& mask, const Capture& capture, const std::string& mask_source);

}  // namespace dspark
