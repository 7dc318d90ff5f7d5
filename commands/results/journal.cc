#include "commands/results/journal.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "commands/experiment/experiment.h"
#include "commands/experiment/logging.h"
#include "commands/results/run_files.h"
#include "commands/results/weight_states.h"
#include "commands/results/whole_file.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// 0 if it is missing.
uint64_t size_of(const fs::path& file) { return fs::exists(file) ? fs::file_size(file) : 0; }

FileEnd end_of(const fs::path& file, uint64_t most_bytes) {
  FileEnd end;
  if (fs::exists(file)) end.add(MappedFile(file).text().substr(0, most_bytes));
  return end;
}

bool same_setting(const ResultJson& was, const ResultJson& is) {
  if (to_text(was) == to_text(is)) return true;
  // One folder has many spellings.
  std::error_code error;
  return was.is_string() && is.is_string() && fs::equivalent(was.get<std::string>(), is.get<std::string>(), error);
}

std::vector<std::string> all_files(const std::vector<std::string>& growing, std::vector<std::string> others) {
  others.insert(others.begin(), {kSummaryFile, kJournalFile});
  others.insert(others.end(), growing.begin(), growing.end());
  return others;
}

}  // namespace

void RequestFiles::add(RequestFiles later, const fs::path& folder) {
  for (const auto& [file, spool] : later.lines) {
    spool.read([&, &all = lines[file]](std::string_view piece) { all.add(piece, folder); });
  }
  name = std::move(later.name);
  bytes = std::move(later.bytes);
}

Journal::Journal(const OutputOptions& output, ResultJson identity, const std::vector<std::string>& growing_files,
                 std::vector<std::string> other_files)
    : identity_(std::move(identity)),
      resumes_(output.resume && !output.folder.empty()),
      on_request_(output.on_request),
      folder_(
          output, RunFolder::kRun, to_text(identity_),
          [this](const fs::path& folder) { return run_files(folder, identity_.at("command")); },
          all_files(growing_files, std::move(other_files))) {
  for (const std::string& name : growing_files) ends_[name] = {};
  if (saves()) identity_[kWeightStatesKey] = weight_states(identity_.at("experiment"));
}

void Journal::resume(const Take& check, const Import& import) {
  if (!resumes_) return;
  try {
    if (size_of(folder() / kJournalFile) > 0) {
      read(MappedFile(folder() / kJournalFile).text(), check);
    } else if (size_of(folder() / kSummaryFile) > 0) {
      if (!import) refuse("{} has no {}, so its inputs cannot be checked", folder().string(), kJournalFile);
      import_summary(import);
      read(imported_, check);
    }
    const ResultJson weights = summary_.facts().value(kWeightStatesKey, ResultJson::object());
    for (const std::string& warning : check_weight_states(weights, identity_.at(kWeightStatesKey)))
      spdlog::warn("{}", warning);
  } catch (const InputError& error) {
    refuse("cannot resume: {}; to start afresh, choose another --output or pass --overwrite", error.what());
  }
  if (summary_.requests() > 0) spdlog::info("resuming after {} finished requests", summary_.requests());
}

void Journal::check_identity(const ResultJson& earlier, const fs::path& source) const {
  const ResultJson defaults = to_json(Experiment());
  for (const std::string& section :
       std::vector<std::string>{"drafter", "target", "sampling", identity_.at("command")}) {
    for (const auto& [key, value] : identity_.at("experiment").at(section).items()) {
      if (key == "skip_bad" || key == "remote_drafter" || key == "trust_remote_code")
        continue;  // They change no result.
      // Results that are older than a key ran with its default.
      const ResultJson::json_pointer place(fmt::format("/experiment/{}/{}", section, key));
      const ResultJson& was = earlier.contains(place) ? earlier.at(place) : defaults.at(section).at(key);
      if (same_setting(was, value)) continue;
      refuse("{}: {}.{} is {:.200}, but this experiment has {}", source.string(), section, key, to_text(was),
             to_text(value));
    }
  }
  for (const auto& [model, fingerprint] : identity_.at("fingerprints").items()) {
    const ResultJson::json_pointer place("/fingerprints/" + model);
    if (earlier.contains(place) && earlier.at(place) == fingerprint) continue;
    refuse("{}: the {}'s config or weights have changed since", source.string(), model);
  }
}

void Journal::import_summary(const Import& import) {
  const fs::path file = folder() / kSummaryFile;
  const JsonValue summary = JsonValue::read(file);
  if (summary["format_version"].integer(0) != kResultFormatVersion) {
    summary["format_version"].reject(fmt::format("this version writes {}", kResultFormatVersion));
  }
  JournalRecord first;
  first.facts = ResultJson::parse(MappedFile(file).text(), nullptr, /*allow_exceptions=*/false);
  check_identity(first.facts, file);
  first.facts.erase(kWeightStatesKey);
  first.facts["command"] = identity_.at("command");
  first.facts["partial"] = summary["partial"].boolean();
  first.facts["warnings"] = ResultJson::array();
  for (const JsonValue& warning : summary["warnings"].elements()) first.facts["warnings"].push_back(warning.text());
  for (const auto& [name, end] : ends_) first.ends[name] = end_of(folder() / name, size_of(folder() / name));
  imported_ = journal_line(first);
  import(summary, [&](const FinishedRequest& request) { imported_ += journal_line({.requests = {request}}); });
}

void Journal::read(std::string_view text, const Take& check) {
  const fs::path journal = folder() / kJournalFile;
  std::map<std::string, uint64_t> sizes;
  for (const auto& [name, end] : ends_) sizes[name] = size_of(folder() / name);

  bool cut_off = false;
  read_journal(text, [&](const JournalRecord& record, size_t end) {
    if (text.find('\n', journal_bytes_) + 1 != end) return;  // It follows a damaged line.
    if (journal_bytes_ == 0) check_identity(record.facts, journal);
    cut_off = !record.requests.empty() && end == text.size() &&
              std::ranges::any_of(record.ends, [&](const auto& file) { return sizes[file.first] < file.second.bytes; });
    if (cut_off) {
      stray_file_ = record.file;
      return;
    }
    if (!record.file.empty() && !fs::exists(folder() / record.file))
      refuse("{} is gone", (folder() / record.file).string());
    std::ranges::for_each(record.requests, check);
    apply(record);
    journal_bytes_ = end;
  });
  if (journal_bytes_ == 0 || (!cut_off && text.find('\n', journal_bytes_) != std::string_view::npos)) {
    refuse("{}:{}: the line is damaged", journal.string(),
           std::ranges::count(text.substr(0, journal_bytes_), '\n') + 1);
  }
  for (const auto& [name, end] : ends_) {
    if (end_of(folder() / name, cut_off ? end.bytes : sizes[name]) == end) continue;
    refuse("{} is not as the run wrote it", (folder() / name).string());
  }
}

void Journal::open_files() {
  if (std::exchange(open_, true) || !saves()) return;
  folder_.begin();
  if (!imported_.empty()) {
    write_whole_file(folder() / kJournalFile, std::exchange(imported_, {}));
    for (const char* copy : {"spare", "last"}) fs::remove(hidden_beside(folder() / kRoundsFile, copy));
  }
  cut_back();
}

/// Takes back what was written after the last whole record: the journal's part last, which accounts for the others.
void Journal::cut_back() const {
  if (!stray_file_.empty()) fs::remove(folder() / stray_file_);
  const auto cut = [&](const std::string& name, uint64_t bytes) {
    if (size_of(folder() / name) > bytes) fs::resize_file(folder() / name, bytes);
  };
  for (const auto& [name, end] : ends_) cut(name, end.bytes);
  cut(kJournalFile, journal_bytes_);
}

void Journal::append(JournalRecord record, const RequestFiles& files) {
  for (const std::string& warning : take_warnings()) record.facts["warnings"].push_back(warning);
  if (saves()) {
    const auto check_size = [&](const std::string& name, uint64_t bytes) {
      if (size_of(folder() / name) == bytes) return;
      fail("{} was changed or removed during the run", (folder() / name).string());
    };
    check_size(kJournalFile, journal_bytes_);
    for (const auto& [name, lines] : files.lines) {
      FileEnd& end = record.ends[name] = ends_.at(name);
      check_size(name, end.bytes);
      lines.read([&](std::string_view piece) { end.add(piece); });
    }
    stray_file_ = record.file = files.name;
    const std::string line = journal_line(record);
    try {
      journal_bytes_ == 0 ? write_whole_file(folder() / kJournalFile, line)
                          : append_to_file(folder() / kJournalFile, Spool(line));
      if (!files.name.empty()) write_whole_file(folder() / files.name, files.bytes);
      for (const auto& [name, lines] : files.lines) append_to_file(folder() / name, lines);
    } catch (const RunError&) {
      cut_back();
      throw;
    }
    journal_bytes_ += line.size();
  }
  apply(record);
}

void Journal::apply(const JournalRecord& record) {
  summary_.update(record.facts);
  for (const FinishedRequest& request : record.requests) {
    summary_.add(request);
    if (on_request_) on_request_(request);
  }
  for (const auto& [name, end] : record.ends) ends_[name] = end;
  summary_lags_ = true;
}

void Journal::save_summary() {
  const Stopwatch stopwatch;
  if (saves()) write_whole_file(folder() / kSummaryFile, to_text(summary_.json(), 2) + '\n');
  summary_lags_ = false;
  summary_pause_ = 10 * stopwatch.elapsed();
  since_summary_ = {};
}

void Journal::run(ShutdownHook& shutdown_hook, const ResultJson& facts, const std::function<void()>& work) {
  JournalRecord first{.ends = ends_};
  first.facts = {{"partial", true}, {"stopped_by", nullptr}};
  first.facts.update(facts);
  first.facts.update(identity_);
  const auto warn = [&](const std::string& warning) {
    spdlog::warn("{}", warning);
    first.facts["warnings"].push_back(warning);
  };
  if (summary_.requests() > 0) {
    const std::string differences = setup_differences(summary_.facts(), first.facts);
    if (!differences.empty())
      warn("resumed on another set-up, so the times and the rounding are of both: " + differences);
    if (!imported_.empty()) warn("the step times and the mean batch leave out the requests that had no journal");
  }

  const ShutdownGuard guard(shutdown_hook, [this](const std::string& reason) { stop(reason); });
  try {
    {
      const std::scoped_lock lock(mutex_);
      open_files();
      append(first);
      for (const auto& [name, end] : ends_) {
        if (!saves()) break;
        fs::create_directories((folder() / name).parent_path());
        append_to_file(folder() / name, Spool());
      }
      save_summary();
    }
    work();
  } catch (const std::exception& error) {
    stop(error.what());
    throw;
  }
}

void Journal::add(std::vector<FinishedRequest> requests, const RequestFiles& files) {
  const std::scoped_lock lock(mutex_);
  append({.requests = std::move(requests)}, files);
}

void Journal::note(const ResultJson& facts) {
  JournalRecord record;
  record.facts = facts;
  const std::scoped_lock lock(mutex_);
  append(record);
}

void Journal::refresh() {
  const std::scoped_lock lock(mutex_);
  if (summary_lags_ && since_summary_.elapsed() >= summary_pause_) save_summary();
}

ResultJson Journal::finish(ResultJson facts) {
  facts["partial"] = false;
  facts["stopped_by"] = nullptr;
  open_files();
  note(facts);
  save_summary();
  if (saves()) folder_.commit();
  return summary_.json();
}

void Journal::stop(const std::string& reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!saves() || !open_ || journal_bytes_ == 0) return;
  JournalRecord last;
  last.facts["stopped_by"] = reason;
  try {
    // Of the two writes, a full disk may allow either.
    try {
      append(last);
    } catch (const RunError&) {
      apply(last);
    }
    save_summary();
  } catch (const std::exception& error) {
    spdlog::warn("{}", error.what());
  }
  stopped_ = true;
  spdlog::info("{} holds {} finished requests; --resume continues from them", folder().string(), summary_.requests());
}

}  // namespace dspark
