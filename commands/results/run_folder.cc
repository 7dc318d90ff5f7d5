#include "commands/results/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "commands/results/run_files.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

// The subfolder's name says how far a replacement has come. Each step can be repeated.
constexpr const char* kRunning = "unfinished-";
constexpr const char* kRemovingEarlier = "finished-replacement-of-";
constexpr const char* kMoving = "moving-replacement-of-";

/// Summaries come last, so that none is moved before the files that it counts.
std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) files.push_back(entry.path().lexically_relative(folder));
  }
  std::ranges::sort(
      files, {}, [](const std::string& file) { return std::pair(file == kSweepFile, file.ends_with(kSummaryFile)); });
  return files;
}

void remove_empty_folders(const fs::path& folder) {  // NOLINT(misc-no-recursion): as deep as the folder
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (entry.is_directory() && !entry.is_symlink()) remove_empty_folders(entry);
  }
  rmdir(folder.c_str());
}

void discard_report(const fs::path& folder) {
  if (is_report(folder / kReportFile)) fs::remove(folder / kReportFile);
}

void move_file(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  if (rename(from.c_str(), to.c_str()) == 0) return;
  // captures/ may be a link to another disk.
  fs::copy_file(from, to, fs::copy_options::overwrite_existing);
  fs::remove(from);
}

}  // namespace

RunFolder::RunFolder(const OutputOptions& options, std::string kind, Listing listing,
                     const std::vector<std::string>& new_files)
    : output_({.folder = options.folder, .overwrite = true}, {new_files.front()}),
      kind_(std::move(kind)),
      listing_(std::move(listing)),
      overwrite_(options.overwrite),
      path_(options.folder) {
  if (!output_.wanted()) return;
  complete_commit();
  const std::vector<std::string> earlier = listing_(path_);
  const bool interrupted = fs::exists(stage(kRunning));
  if (!options.overwrite && !options.resume && (interrupted || !earlier.empty())) {
    refuse("{} holds earlier results; choose another --output, or pass --overwrite, or --resume to continue them",
           (interrupted ? stage(kRunning) : path_ / earlier.back()).string());
  }
  check_free(new_files, earlier);
  if (interrupted || (options.overwrite && !earlier.empty())) fs::create_directory(path_ = stage(kRunning));
}

RunFolder::~RunFolder() {
  if (replaces()) remove_empty_folders(path_);
}

void RunFolder::check_free(const std::vector<std::string>& files, std::vector<std::string> earlier) const {
  std::ranges::sort(earlier);
  for (const std::string& name : files) {
    const fs::path file = output_ / name;
    if (!fs::exists(file) || std::ranges::binary_search(earlier, name)) continue;
    if (fs::is_regular_file(file) && fs::is_empty(file)) continue;
    refuse("{} is in the way, and is not as an earlier {} there wrote it; move it, or choose another --output",
           file.string(), kind_);
  }
}

void RunFolder::discard(const fs::path& folder) const {
  for (const fs::path name : listing_(folder)) {
    fs::remove(folder / name);
    for (fs::path part = name.parent_path(); !part.empty(); part = part.parent_path()) rmdir((folder / part).c_str());
  }
}

void RunFolder::begin() const {
  if (!output_.wanted()) return;
  if (overwrite_ && replaces()) discard(path_);
  discard_report(path_);
}

void RunFolder::commit() {
  if (!replaces()) return;
  discard_report(path_);
  check_free(files_in(path_), listing_(output_.path()));
  fs::rename(std::exchange(path_, output_.path()), stage(kRemovingEarlier));
  complete_commit();
}

void RunFolder::complete_commit() const {
  if (fs::exists(stage(kRemovingEarlier))) {
    discard_report(output_.path());
    discard(output_.path());
    fs::rename(stage(kRemovingEarlier), stage(kMoving));
  }
  if (!fs::exists(stage(kMoving))) return;
  for (const std::string& file : files_in(stage(kMoving))) move_file(stage(kMoving) / file, output_ / file);
  remove_empty_folders(stage(kMoving));
}

}  // namespace dspark
