#pragma once

#include <filesystem>
#include <string>

#include "runtime/service/address.h"

namespace dspark {

/// `serve.address_file`, which tells clients where a scheduler has put their server, for as long as it serves.
class AddressFile {
 public:
  /// Refuses a file that holds anything but an address. With an empty path, it does nothing.
  explicit AddressFile(std::filesystem::path file);
  AddressFile(const AddressFile&) = delete;
  AddressFile& operator=(const AddressFile&) = delete;
  /// Removes it, unless a later server has written its own.
  ~AddressFile();

  void write(const Address& address);

 private:
  std::filesystem::path file_;
  std::string line_;
};

}  // namespace dspark
