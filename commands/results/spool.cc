#include "commands/results/spool.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace dspark {

void Spool::add(std::string_view text, const std::filesystem::path& folder) {
  tail_ += text;
  if (tail_.size() < kMemoryBytes) return;
  if (!head_) {
    std::string name = folder / ".spool.XXXXXX";
    const int descriptor = mkstemp(name.data());
    if (descriptor >= 0 && unlink(name.c_str()) == 0) head_.reset(fdopen(descriptor, "a+"));
  }
  if (!head_ || std::fwrite(tail_.data(), tail_.size(), 1, head_.get()) != 1 || std::fflush(head_.get()) != 0) {
    fail("cannot write to {}: {}", folder.string(), std::generic_category().message(errno));
  }
  tail_.clear();
}

void Spool::read(const std::function<void(std::string_view)>& take) const {
  if (head_) {
    std::fseek(head_.get(), 0, SEEK_SET);
    std::string piece(kMemoryBytes, '\0');
    while (const size_t bytes = std::fread(piece.data(), 1, piece.size(), head_.get())) take({piece.data(), bytes});
    if (std::ferror(head_.get()) != 0) fail("cannot read spooled results: {}", std::generic_category().message(errno));
  }
  take(tail_);
}

}  // namespace dspark
