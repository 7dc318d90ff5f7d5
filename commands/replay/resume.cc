#include "commands/replay/resume.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "base/error.h"
#include "base/json_events.h"
#include "base/json_lines.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "commands/replay/round_cursor.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

bool same_setting(const nlohmann::json& was, const ResultJson& is) {
  if (was.dump() == to_text(is)) return true;
  // One folder has many spellings.
  std::error_code error;
  return was.is_string() && is.is_string() && fs::equivalent(was.get<std::string>(), is.get<std::string>(), error);
}

void check_settings(const JsonValue& summary, const Experiment& experiment, const std::string& drafter_fingerprint) {
  if (summary["format_version"].integer(0) != kResultFormatVersion) {
    summary["format_version"].reject(fmt::format("this version writes {}", kResultFormatVersion));
  }
  const ResultJson settings = to_json(experiment);
  for (const char* section : {"drafter", "target", "sampling", "replay"}) {
    for (const auto& [key, value] : settings[section].items()) {
      if (key == "skip_bad") continue;  // It changes no round.
      const JsonValue earlier = summary["experiment"][section][key];
      if (!same_setting(earlier.raw(), value)) earlier.reject(fmt::format("this experiment has {}", to_text(value)));
    }
  }
  const JsonValue drafter = summary["fingerprints"]["drafter"];
  if (drafter.text() != drafter_fingerprint) drafter.reject("the drafter's config or weights have changed since");
}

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

/// rounds.jsonl is the record; the summary may lag behind it.
void recount_all(const fs::path& file, const JsonValue& summary, int draft_tokens, CaptureSet& captures,
                 EarlierResults& earlier) {
  if (!MappedFile(file).text().ends_with('\n'))
    refuse("{} does not end with a newline, so it was cut off", file.string());
  const int64_t summarised = summary["requests"].integer(0);
  const JsonValue fingerprint = summary["fingerprints"]["captures"];
  Progress progress("reading earlier results", summarised);
  JsonLines lines(file, kJsonTreeLimits.bytes);
  for (std::optional<JsonValue> line = lines.next(); line; progress.advance(1)) {
    const JsonValue request = (*line)["request"];
    const std::optional<size_t> index = captures.find(request.text());
    if (!index) request.reject("there is no such capture");
    if (earlier.finished[*index]) request.reject("its rounds have already ended");

    const Capture capture = captures.open(*index);
    earlier.tally.add(capture, recount(capture, draft_tokens, lines, line));
    earlier.finished[*index] = true;
    if (earlier.tally.all.total.requests == summarised && fingerprint.text() != earlier.tally.fingerprint_text()) {
      fingerprint.reject("the captures that it counts have changed since");
    }
  }
}

}  // namespace

EarlierResults read_earlier_results(const OutputFolder& folder, const Experiment& experiment,
                                    const std::string& drafter_fingerprint, CaptureSet& captures) {
  EarlierResults earlier{.finished = std::vector<bool>(captures.size())};
  const fs::path rounds = folder / kRoundsFile;
  const bool has_rounds = fs::exists(rounds) && !fs::is_empty(rounds);
  if (!has_rounds && !fs::exists(folder / kSummaryFile)) return earlier;
  try {
    const JsonValue summary = JsonValue::read(folder / kSummaryFile);
    check_settings(summary, experiment, drafter_fingerprint);
    if (has_rounds) recount_all(rounds, summary, experiment.drafter.tokens.value(), captures, earlier);
    earlier.complete = !summary["partial"].boolean() && summary["captures"].integer(0) == std::ssize(captures) &&
                       summary["requests"].integer(0) == earlier.tally.all.total.requests;
  } catch (const InputError& error) {
    refuse("cannot resume: {}; to start afresh, choose another --output or pass --overwrite", error.what());
  }
  return earlier;
}

}  // namespace dspark
