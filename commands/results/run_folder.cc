#include "commands/results/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "commands/results/run_files.h"
#include "commands/results/whole_file.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

// The subfolder's name says how far a replacement has come. Each step can be repeated.
constexpr const char* kRunning = "unfinished-";
constexpr const char* kRemovingEarlier = "finished-replacement-of-";
constexpr const char* kMoving = "moving-replacement-of-";
/// Tells such a subfolder from a user's, and holds the identity of the job that made it.
constexpr const char* kMarker = ".replacement";

/// Summaries come last, so that none is moved before the files that it counts.
std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) files.push_back(entry.path().lexically_relative(folder));
  }
  std::erase(files, kMarker);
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

/// False if there is no such subfolder, or an empty one without a marker. Refuses a user's.
bool is_stage(const fs::path& folder) {
  if (fs::exists(folder / kMarker)) return true;
  if (fs::exists(folder) && !(fs::is_directory(folder) && files_in(folder).empty())) {
    refuse("{} is in the way, and is no replacement that dspark began; move it, or choose another --output",
           folder.string());
  }
  remove_empty_folders(folder);
  return false;
}

/// Hidden files are the marker, locks and writes that were cut off.
void remove_if_unused(const fs::path& stage) noexcept try {
  const auto is_hidden = [](const fs::path& file) { return file.filename().native().starts_with('.'); };
  const std::vector<std::string> files = files_in(stage);
  if (!std::ranges::all_of(files, is_hidden)) return;
  for (const std::string& file : files) fs::remove(stage / file);
  fs::remove(stage / kMarker);
  remove_empty_folders(stage);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next job tries again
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

RunFolder::RunFolder(const OutputOptions& options, std::string kind, const std::string& identity, Listing listing,
                     const std::vector<std::string>& new_files)
    : output_({.folder = options.folder, .overwrite = true}, {kSummaryFile}),
      kind_(std::move(kind)),
      listing_(std::move(listing)),
      overwrite_(options.overwrite),
      path_(options.folder) {
  if (!output_.wanted()) return;
  complete_commit();
  const std::vector<std::string> earlier = listing_(path_);
  bool interrupted = is_stage(stage(kRunning));
  if (interrupted && listing_(stage(kRunning)).empty() && MappedFile(stage(kRunning) / kMarker).text() != identity) {
    remove_if_unused(stage(kRunning));
    interrupted = false;
  }
  // dspark 0.1.0 let the kinds share a folder, and such results must still resume.
  if (earlier.empty() || !options.resume) refuse_other_kind();
  if (!options.overwrite && !options.resume && (interrupted || !earlier.empty())) {
    refuse("{} holds earlier results; choose another --output, or pass --overwrite, or --resume to continue them",
           (interrupted ? stage(kRunning) : path_ / earlier.back()).string());
  }
  check_free(new_files, earlier);
  if (!interrupted && (!options.overwrite || earlier.empty())) return;
  fs::create_directory(path_ = stage(kRunning));
  append_to_file(path_ / kMarker, Spool());  // First, so that no other file is ever there without it.
  write_whole_file(path_ / kMarker, identity);
}

RunFolder::~RunFolder() {
  if (replaces()) remove_if_unused(path_);
}

void RunFolder::refuse_other_kind() const {
  const std::string other = kind_ == kRun ? kSweep : kRun;
  const auto has_stage = [&](const char* name) { return fs::exists(output_ / (name + other) / kMarker); };
  const bool has_results = kind_ == kRun ? is_result(output_ / kSweepFile)
                                         : is_result(output_ / kSummaryFile) || fs::exists(output_ / kJournalFile);
  if (!has_results && !has_stage(kRunning) && !has_stage(kRemovingEarlier) && !has_stage(kMoving)) return;
  refuse("{} holds the results of a {}, which cannot share it with a {}; choose another --output",
         output_.path().string(), other, kind_);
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
  if (is_stage(stage(kRemovingEarlier))) {
    discard_report(output_.path());
    discard(output_.path());
    fs::rename(stage(kRemovingEarlier), stage(kMoving));
  }
  if (!is_stage(stage(kMoving))) return;
  for (const std::string& file : files_in(stage(kMoving))) move_file(stage(kMoving) / file, output_ / file);
  remove_if_unused(stage(kMoving));
}

}  // namespace dspark
