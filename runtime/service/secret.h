#pragma once

#include <filesystem>
#include <string>

namespace dspark {

/// dspark/secret in the user's configuration folder, for a server and clients that name no file.
std::filesystem::path default_secret_file();
/// Unless it is there, makes that file with a random secret that only its user can read.
void make_default_secret();

/// The text of the file, or else of the default one, without a byte-order mark or the space around it. No message
/// quotes it. The default one is refused if others can read it.
std::string read_secret(const std::filesystem::path& named);

}  // namespace dspark
