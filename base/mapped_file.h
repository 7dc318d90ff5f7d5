#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace dspark {

/// A whole file mapped for reading. Its bytes stay where they are when it is moved.
class MappedFile {
 public:
  /// Refuses anything but a readable regular file, or a link to one.
  explicit MappedFile(const std::filesystem::path& path);

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text())); }
  std::string_view text() const { return {data_.get(), data_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(char* data) const;
  };

  std::unique_ptr<char, Unmap> data_{nullptr, Unmap{0}};
};

}  // namespace dspark
