#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/integers.h"

namespace dspark {

/// The first and the last, as "0-7", or "-" if it is empty.
std::string to_text(Range range);

/// Aligned columns for a terminal: numbers to the right, other text to the left.
class TextTable {
 public:
  explicit TextTable(std::vector<std::string> header) : rows_{std::move(header)} {}

  /// Missing cells are blank. Control characters, which a user's names may hold, show as '?'.
  void add(std::vector<std::string> row);

  /// The header is the first.
  const std::vector<std::vector<std::string>>& rows() const { return rows_; }
  /// Whether all of the column, below its header, is numbers or blank.
  bool holds_numbers(size_t column) const;

  /// Every line ends with a newline.
  std::string text() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace dspark
