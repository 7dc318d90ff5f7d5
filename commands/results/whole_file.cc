#include "commands/results/whole_file.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// `produce` passes each piece to its argument. Network file systems report a full disk only when they are asked to
/// sync.
template <class Produce>
bool write_to_disk(const fs::path& file, const char* mode, const Produce& produce) {
  const OpenFile stream(std::fopen(file.c_str(), mode), &std::fclose);
  if (!stream) return false;
  // Unbuffered, a piece is one system call, which a kill seldom cuts.
  std::setvbuf(stream.get(), nullptr, _IONBF, 0);
  produce([&](std::string_view piece) {
    if (!piece.empty()) std::fwrite(piece.data(), 1, piece.size(), stream.get());
  });
  return std::ferror(stream.get()) == 0 && fdatasync(fileno(stream.get())) == 0;
}

[[noreturn]] void fail_to_write(const fs::path& file, int cause) {
  fail("cannot write {}: {}", file.string(), std::generic_category().message(cause));
}

}  // namespace

fs::path hidden_beside(const fs::path& file, std::string_view suffix) {
  return file.parent_path() / fmt::format(".{}.{}", file.filename().string(), suffix);
}

void write_whole_file(const fs::path& file, std::string_view bytes) {
  const fs::path next = hidden_beside(file, "next");
  unlink(next.c_str());
  if (write_to_disk(next, "wx", [&](const auto& write) { write(bytes); }) && rename(next.c_str(), file.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  unlink(next.c_str());
  fail_to_write(file, cause);
}

void append_to_file(const fs::path& file, const Spool& text) {
  if (!write_to_disk(file, "a", [&](const auto& write) { text.read(write); })) fail_to_write(file, errno);
}

}  // namespace dspark
