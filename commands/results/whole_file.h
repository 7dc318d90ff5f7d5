#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "commands/results/spool.h"

// Each function returns once the bytes are on the disk. Failures are RunErrors.
namespace dspark {

/// Replaces `file` in one step: if the disk fills or the process is killed, it keeps its old contents or has all of
/// the new.
void write_whole_file(const std::filesystem::path& file, std::string_view bytes);

/// A failure or a kill may leave a part of `text` there.
void append_to_file(const std::filesystem::path& file, const Spool& text);

/// The name of a working file that belongs to `file`: ".NAME.suffix" in the same folder.
std::filesystem::path hidden_beside(const std::filesystem::path& file, std::string_view suffix);

}  // namespace dspark
