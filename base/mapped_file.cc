#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/file_changes.h"

namespace dspark {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const uint64_t stamp = file_stamp(path);
  // Asked first, because opening a named pipe would wait for its writer.
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) refuse("{}: not a regular file", path.string());
  if (error) refuse("{}: {}", path.string(), error.message());
  if (size == 0) return;

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse("{}: {}", path.string(), std::generic_category().message(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  close(descriptor);
  if (data == MAP_FAILED) {
    fail("{}: cannot map its {} bytes: {}", path.string(), size, std::generic_category().message(cause));
  }
  data_ = {static_cast<char*>(data), Unmap{size}};
  add_mapping(data, size, path, stamp);
}

void MappedFile::Unmap::operator()(char* data) const {
  remove_mapping(data);
  munmap(data, size);
}

}  // namespace dspark
