#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/integers.h"
#include "base/json.h"
#include "dspark/drafter.h"

namespace dspark {

/// An id or a group, which may be written as a number.
inline std::string label_of(const JsonValue& value) {
  return value.raw().is_number() ? std::to_string(value.integer(0)) : value.text();
}

/// A token sequence with the target's taps at every position, whatever layout it came from, and without its padding.
struct Capture {
  std::string name;
  /// How messages name it.
  std::string source;
  std::vector<int32_t> tokens;
  /// The runs of positions that the target wrote, in order. Unset while the prompt's length is unknown.
  std::optional<std::vector<Range>> scored;
  /// Empty: none.
  std::string group;
  /// One row per token, as yet unread. They lie in `storage`.
  Taps taps;
  std::shared_ptr<const void> storage;
  /// The stored rows that were left out, before and after those.
  int left_padding = 0;
  int right_padding = 0;

  /// Whether each row holds the target's last state after its taps.
  bool has_last_state() const { return taps.row_stride > int64_t{taps.taps} * taps.width; }
  /// The taps of these positions. Refuses a value that is NaN, or infinite once it is bf16.
  Taps read(Range positions) const;
  /// Changes with the tokens, the scored runs, or a sample of the taps.
  uint64_t fingerprint() const;
};

/// The captures in one writer's files, in the order of their names. It holds none of them open.
class CaptureLayout {
 public:
  CaptureLayout() = default;
  CaptureLayout(const CaptureLayout&) = delete;
  CaptureLayout& operator=(const CaptureLayout&) = delete;
  virtual ~CaptureLayout() = default;

  virtual size_t size() const = 0;
  virtual std::string name(size_t index) const = 0;
  virtual std::optional<size_t> find(const std::string& name) const = 0;
  /// Refuses a capture that is damaged or does not fit the drafter. Reads no taps.
  virtual Capture open(size_t index) const = 0;
};

}  // namespace dspark
