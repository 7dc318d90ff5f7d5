#include "runtime/service/secret.h"

#include <string_view>

#include "base/error.h"
#include "base/file_marks.h"
#include "base/mapped_file.h"
#include "runtime/service/protocol.h"

namespace dspark {

std::string read_secret(const std::filesystem::path& file) {
  constexpr size_t kLeastBytes = 16;
  constexpr std::string_view kSpace = " \t\r\n";
  if (file.empty()) return {};
  const MappedFile mapped(file);
  std::string_view text = without_byte_order_mark(mapped.text());
  text.remove_suffix(text.size() - (text.find_last_not_of(kSpace) + 1));
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  if (text.size() < kLeastBytes || text.size() > kMaxSecretBytes) {
    refuse("{}: a secret must have from {} to {} bytes; 'openssl rand -hex 32' prints one", file.string(), kLeastBytes,
           kMaxSecretBytes);
  }
  return std::string(text);
}

bool matches_secret(std::span<const std::byte> offered, const std::string& secret) {
  if (secret.empty()) return true;
  size_t difference = offered.size() ^ secret.size();
  for (size_t i = 0; i < offered.size(); ++i) {
    difference |= std::to_integer<size_t>(offered[i] ^ static_cast<std::byte>(secret[i % secret.size()]));
  }
  return difference == 0;
}

}  // namespace dspark
