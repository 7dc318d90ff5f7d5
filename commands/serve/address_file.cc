#include "commands/serve/address_file.h"

#include <fstream>
#include <regex>

#include "base/error.h"
#include "base/host.h"
#include "commands/results/whole_file.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// More than any address has. Empty if the file is missing.
std::string start_of(const fs::path& file) {
  std::string text(512, '\0');
  text.resize(std::ifstream(file).read(text.data(), std::ssize(text)).gcount());
  return text;
}

}  // namespace

AddressFile::AddressFile(fs::path file) : file_(std::move(file)) {
  if (file_.empty()) return;
  if (!fs::is_directory(fs::absolute(file_).parent_path()))
    refuse("serve.address_file: the folder of {} is missing", file_.string());
  if (fs::exists(file_) &&
      !(fs::is_regular_file(file_) && std::regex_match(start_of(file_), std::regex(R"((\S+:\d+\n)?)")))) {
    refuse("serve.address_file: {} holds something else than an address; choose another file", file_.string());
  }
}

AddressFile::~AddressFile() {
  std::error_code ignored;
  if (!line_.empty() && start_of(file_) == line_) fs::remove(file_, ignored);
}

void AddressFile::write(const Address& address) {
  if (file_.empty()) return;
  const auto [host, port] = HostAndPort::parse(address.text());
  line_ = address.is_any() ? fmt::format("{}:{}\n", host_name(), port) : address.text() + '\n';
  write_whole_file(file_, line_);
}

}  // namespace dspark
