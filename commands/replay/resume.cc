#include "commands/replay/resume.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "base/error.h"
#include "base/file_changes.h"
#include "base/json_events.h"
#include "base/json_lines.h"
#include "base/mapped_file.h"
#include "commands/replay/round_cursor.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

std::vector<float> confidence_of(const JsonValue& line) {
  std::vector<float> confidence;
  for (const JsonValue& each : line["confidence"].elements()) confidence.push_back(each.number_or(0, 0, 1));
  return confidence;
}

/// Follows one request's lines, from `line` on, through its capture, and leaves `line` at the next request's.
RoundTally recount(const Capture& capture, int draft_tokens, JsonLines& lines, std::optional<JsonValue>& line) {
  RoundTally rounds;
  RoundCursor cursor(capture, draft_tokens);
  do {
    bool follows = !cursor.done() && line && (*line)["request"].text() == capture.name &&
                   (*line)["position"].integer(0) == cursor.position();
    if (follows) {
      const std::vector<int64_t> drafts = (*line)["drafts"].integers(0, std::numeric_limits<int32_t>::max());
      const int position = cursor.position();
      const int accepted = cursor.advance(std::vector<int32_t>(drafts.begin(), drafts.end()));
      follows = (*line)["accepted"].integer(0) == accepted;
      rounds.add_round(position, confidence_of(*line), accepted);
    }
    if (!follows) refuse("{}: these are not the rounds of {}; one of them has changed", lines.origin(), capture.source);
    line = lines.next();
  } while (!cursor.done());
  return rounds;
}

size_t index_of(const std::string& name, const CaptureSet& captures, std::vector<bool>& finished) {
  const std::optional<size_t> index = captures.find(name);
  if (!index) refuse("the finished capture \"{:.300}\" is gone", name);
  if (finished[*index]) refuse("the rounds of \"{}\" have already ended", name);
  finished[*index] = true;
  return *index;
}

/// Without a journal, rounds.jsonl is the record, and the summary may count only the first of its requests.
void import_rounds(const fs::path& file, const JsonValue& summary, int draft_tokens, CaptureSet& captures,
                   const Journal::Take& take) {
  const MappedFile rounds(file);
  if (!rounds.text().empty() && !rounds.text().ends_with('\n')) {
    refuse("{} does not end with a newline, so it was cut off", file.string());
  }
  const JsonValue fingerprint = summary["fingerprints"]["captures"];
  int64_t uncounted = summary["requests"].integer(0);
  uint64_t sum = 0;
  std::vector<bool> finished(captures.size());
  JsonLines lines(file, kJsonTreeLimits.bytes);
  for (std::optional<JsonValue> line = lines.next(); line;) {
    const Capture capture = captures.open(index_of((*line)["request"].text(), captures, finished));
    take({.id = capture.name,
          .group = capture.group,
          .rounds = recount(capture, draft_tokens, lines, line),
          .input = capture.fingerprint()});
    sum += capture.fingerprint();
    if (--uncounted == 0 && fingerprint.text() != fmt::format("{:016x}", sum)) {
      fingerprint.reject("the captures that it counts have changed since");
    }
  }
}

void check_same(const FinishedRequest& request, const Capture& capture) {
  const bool was_touched = request.taps != 0 && request.file_stamp != file_stamp(capture.file);
  if (request.input != capture.fingerprint() || (was_touched && request.taps != capture.taps_hash())) {
    refuse("{}: its tokens, taps or scored positions have changed since it was replayed", capture.source);
  }
  if (request.group != capture.group) {
    refuse(R"({}: its group was "{}", but is now "{}")", capture.source, request.group, capture.group);
  }
}

}  // namespace

FinishedRequest identify(const Capture& capture) {
  return {.id = capture.name,
          .group = capture.group,
          .input = capture.fingerprint(),
          .taps = capture.taps_hash(),
          .file_stamp = file_stamp(capture.file)};
}

std::vector<bool> resume_replay(Journal& journal, CaptureSet& captures, int draft_tokens, Traces& traces) {
  std::vector<bool> finished(captures.size());
  journal.resume(
      [&](const FinishedRequest& request) {
        const Capture capture = captures.open(index_of(request.id, captures, finished));
        check_same(request, capture);
        if (!request.trace.empty()) traces[request.id] = {request.trace, capture.scored.value().at(0).begin};
      },
      [&](const JsonValue& summary, const Journal::Take& take) {
        import_rounds(journal.folder() / kRoundsFile, summary, draft_tokens, captures, take);
      });
  return finished;
}

}  // namespace dspark
