#pragma once

#include <filesystem>
#include <string_view>

#include "base/error.h"
#include "base/quoting.h"

namespace dspark {

/// Some editors begin a UTF-8 file with one.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

/// A clone made without Git LFS has a few lines of text in place of each large file. The advice names the one file,
/// since a plain `git lfs pull` would fetch the whole model.
inline void refuse_lfs_pointer(std::string_view content, std::string_view file) {
  if (!content.starts_with("version https://git-lfs")) return;
  refuse("{}: a Git LFS pointer, not the file itself; run `git lfs pull --include {}` in its repository", file,
         shell_word(std::filesystem::path(file).filename().string()));
}

}  // namespace dspark
