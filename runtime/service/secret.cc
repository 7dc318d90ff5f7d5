#include "runtime/service/secret.h"

#include <fmt/ranges.h>
#include <openssl/rand.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "base/file_marks.h"
#include "base/host.h"
#include "base/mapped_file.h"
#include "base/trimmed.h"

namespace dspark {

namespace {

namespace fs = std::filesystem;

fs::path checked_as_private(fs::path file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) {
    refuse(
        "there is no key in {}, where a server of this user would have left one; give the client a copy of "
        "serve.secret_file",
        file.string());
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse("{} is open to other users; remove it, and the server makes a new one", file.string());
  }
  return file;
}

}  // namespace

fs::path default_secret_file() {
  const char* folder = std::getenv("XDG_CONFIG_HOME");
  return (folder != nullptr && *folder != '\0' ? fs::path(folder) : expand_home("~/.config")) / "dspark/secret";
}

// It gets its name only when it is whole, and of two servers that start together, one wins.
void make_default_secret() {
  const fs::path file = default_secret_file();
  std::error_code ignored;
  if (fs::exists(file, ignored)) return;
  fs::create_directories(file.parent_path(), ignored);
  std::array<unsigned char, 32> random{};
  if (RAND_priv_bytes(random.data(), random.size()) != 1) fail("OpenSSL has no random bytes");
  const std::string text = fmt::format("{:02x}\n", fmt::join(random, ""));

  std::string draft = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  const bool made = descriptor >= 0 && write(descriptor, text.data(), text.size()) == std::ssize(text) &&
                    fsync(descriptor) == 0 && (link(draft.c_str(), file.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  if (descriptor >= 0) {
    close(descriptor);
    unlink(draft.c_str());
  }
  if (!made) refuse("cannot make a key in {}: {}; set serve.secret_file", file.string(), std::strerror(error));
}

std::string read_secret(const fs::path& named) {
  constexpr size_t kMaxSecretBytes = 1024;
  constexpr size_t kLeastBytes = 16;
  const fs::path file = named.empty() ? checked_as_private(default_secret_file()) : named;
  const MappedFile mapped(file);
  const std::string_view text = trimmed(without_byte_order_mark(mapped.text()));
  if (text.size() < kLeastBytes || text.size() > kMaxSecretBytes) {
    refuse("{}: a secret must have from {} to {} bytes; 'openssl rand -hex 32' prints one", file.string(), kLeastBytes,
           kMaxSecretBytes);
  }
  return std::string(text);
}

}  // namespace dspark
