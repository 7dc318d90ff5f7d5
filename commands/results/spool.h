#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace dspark {

using OpenFile = std::unique_ptr<FILE, int (*)(FILE*)>;

/// Text that waits to be saved, in bounded memory: the rest waits in a file with no name.
class Spool {
 public:
  static constexpr size_t kMemoryBytes = 1 << 20;

  explicit Spool(std::string text = "") : tail_(std::move(text)) {}

  /// That file lies in `folder`, since the temporary folder may itself be memory.
  void add(std::string_view text, const std::filesystem::path& folder);
  /// Passes all the text to `take`, piece by piece.
  void read(const std::function<void(std::string_view)>& take) const;

 private:
  OpenFile head_{nullptr, &std::fclose};
  std::string tail_;
};

}  // namespace dspark
