#pragma once

#include <string>
#include <utility>
#include <vector>

namespace dspark {

/// Aligned columns for a terminal: numbers to the right, other text to the left.
class TextTable {
 public:
  explicit TextTable(std::vector<std::string> header) : rows_{std::move(header)} {}

  /// Missing cells are blank. Control characters, which a user's names may hold, show as '?'.
  void add(std::vector<std::string> row);

  /// Every line ends with a newline.
  std::string text() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace dspark
