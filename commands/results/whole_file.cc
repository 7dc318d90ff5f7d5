#include "commands/results/whole_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// Network file systems report a full disk only when they are asked to sync.
void write_to_disk(const fs::path& file, const char* mode, std::string_view bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(file.c_str(), mode), &std::fclose);
  if (!stream || (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, stream.get()) != 1) ||
      std::fflush(stream.get()) != 0 || fdatasync(fileno(stream.get())) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
}

void discard(const fs::path& file) {
  std::error_code ignored;
  fs::remove(file, ignored);
}

/// Runs `step`, which changes `file` by way of `working_copy`.
template <class Step>
void change(const fs::path& file, const fs::path& working_copy, const Step& step) {
  try {
    step();
  } catch (const std::system_error& error) {
    discard(working_copy);
    fail("cannot write {}: {}", file.string(), error.code().message());
  }
}

}  // namespace

fs::path hidden_beside(const fs::path& file, std::string_view suffix) {
  return file.parent_path() / fmt::format(".{}.{}", file.filename().string(), suffix);
}

void write_whole_file(const fs::path& file, std::string_view bytes) {
  const fs::path next = hidden_beside(file, "next");
  change(file, next, [&] {
    fs::remove(next);
    write_to_disk(next, "wx", bytes);
    fs::rename(next, file);
  });
}

GrowingFile::GrowingFile(fs::path file) : file_(std::move(file)), spare_(hidden_beside(file_, "spare")) {
  change(file_, spare_, [&] {
    fs::remove(hidden_beside(file_, "last"));
    fs::remove(spare_);
    fs::copy_file(file_, spare_);
  });
}

GrowingFile::~GrowingFile() { discard(spare_); }

void GrowingFile::append(std::string piece) {
  const fs::path last = hidden_beside(file_, "last");
  change(file_, spare_, [&] {
    write_to_disk(spare_, "a", spare_lacks_ + piece);
    // Network file systems have no RENAME_EXCHANGE. Where there are no hard links either, the file is briefly absent.
    if (link(file_.c_str(), last.c_str()) != 0) fs::rename(file_, last);
    fs::rename(spare_, file_);
    fs::rename(last, spare_);
  });
  spare_lacks_ = std::move(piece);
}

}  // namespace dspark
