#include "commands/results/output_folder.h"

#include <sys/file.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "commands/results/whole_file.h"

namespace dspark {

namespace fs = std::filesystem;

OutputFolder::OutputFolder(const OutputOptions& options, const std::vector<std::string>& files)
    : folder_(options.folder) {
  if (!wanted()) return;
  std::error_code error;
  for (const std::string& name : files) {
    const fs::path file = folder_ / name;
    if (!fs::exists(file, error)) continue;
    if (!fs::is_regular_file(file, error)) refuse("{} is in the way of a result file; move it", file.string());
    if (!options.overwrite)
      refuse("{} holds earlier results; choose another --output, or pass --overwrite", file.string());
  }

  fs::create_directories(folder_, error);
  lock_file_ = hidden_beside(folder_ / files.front(), "lock");
  if (!error) {
    lock_.reset(std::fopen(lock_file_.c_str(), "ae"));
    if (!lock_) error.assign(errno, std::generic_category());
  }
  if (error) refuse("cannot write to {}: {}; choose another --output", folder_.string(), error.message());
  // Some cluster file systems have no locks, which is no reason to refuse them.
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("another job is writing {}; wait for it, or choose another --output", (folder_ / files.front()).string());
  }
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  if (lock_) fs::remove(lock_file_, ignored);
}

void OutputFolder::write(const std::string& file, const ResultJson& json) const {
  if (wanted()) write_whole_file(folder_ / file, to_text(json, 2) + '\n');
}

}  // namespace dspark
