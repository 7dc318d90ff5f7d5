#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "commands/results/output_folder.h"

namespace dspark {

/// Where a run or a sweep writes. One that replaces earlier results writes into a subfolder, `unfinished-run` or
/// `unfinished-sweep`, and takes their place only once it has finished. Files are named by their paths within a folder.
class RunFolder {
 public:
  static constexpr const char* kRun = "run";
  static constexpr const char* kSweep = "sweep";

  /// The files that the results of this kind in a folder own, in an order in which they can be removed.
  using Listing = std::function<std::vector<std::string>(const std::filesystem::path& folder)>;

  /// Changes no result, so call it before any slow work. Refuses what OutputFolder does, earlier results unless asked
  /// to overwrite or resume, a file that is not theirs among the `new_files`, and results of the other `kind`.
  /// A replacement that has no result yet is resumed only by a job with the same `identity`.
  RunFolder(const OutputOptions& options, std::string kind, const std::string& identity, Listing listing,
            const std::vector<std::string>& new_files);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Empty without `--output`.
  const std::filesystem::path& path() const { return path_; }
  bool replaces() const { return path_ != output_.path(); }

  /// Call it before the first write. With `--overwrite`, it discards a replacement that did not finish.
  void begin() const;
  /// Puts a replacement in the earlier results' place. If the process dies meanwhile, the next claim completes that.
  void commit();

 private:
  std::filesystem::path stage(const char* name) const { return output_ / (name + kind_); }
  void refuse_other_kind() const;
  void check_free(const std::vector<std::string>& files, std::vector<std::string> earlier) const;
  void discard(const std::filesystem::path& folder) const;
  void complete_commit() const;

  OutputFolder output_;
  std::string kind_;
  Listing listing_;
  bool overwrite_;
  std::filesystem::path path_;
};

}  // namespace dspark
