#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace dspark {

/// Replaces `file` in one step: if the disk fills or the process is killed, it keeps its old contents or has all of
/// the new. Failures are RunErrors.
void write_whole_file(const std::filesystem::path& file, std::string_view bytes);

/// A file that grows by whole pieces, with the same promise.
///
/// A signal can cut a plain append short, and rewriting the file for each piece would take quadratic time. So there
/// are two copies: a piece goes into the hidden one, which then changes places with the visible one. Each byte is
/// written twice.
class GrowingFile {
 public:
  /// Continues `file`, which must exist.
  explicit GrowingFile(std::filesystem::path file);
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  ~GrowingFile();

  /// After a failure, the object can only be destroyed.
  void append(std::string piece);

 private:
  std::filesystem::path file_;
  std::filesystem::path spare_;
  /// The last piece, which the spare copy does not hold yet.
  std::string spare_lacks_;
};

/// The name of a working file that belongs to `file`: ".NAME.suffix" in the same folder.
std::filesystem::path hidden_beside(const std::filesystem::path& file, std::string_view suffix);

}  // namespace dspark
