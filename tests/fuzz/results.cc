#include <nlohmann/json.hpp>

#include "commands/replay/resume.h"
#include "tests/commands/captures/counting_capture.h"
#include "tests/fuzz/format.h"

namespace dspark::test {
namespace {

constexpr int kDraftTokens = 2;

Experiment experiment() { return {.drafter = {.tokens = kDraftTokens}, .replay = {.prompt_tokens = 1}}; }

/// Of a replay that stopped after the first of two captures, before its summary counted that.
std::vector<std::string> earlier_results() {
  const ResultJson summary{{"format_version", kResultFormatVersion},
                           {"partial", true},
                           {"captures", 2},
                           {"requests", 0},
                           {"fingerprints", {{"drafter", "d"}, {"captures", "0"}}},
                           {"experiment", to_json(experiment())}};
  return {joined(
      {summary.dump(), R"({"request": "a", "position": 1, "drafts": [2, 9], "confidence": [0.5, 1], "accepted": 1}
{"request": "a", "position": 3, "drafts": [4, 5], "confidence": [], "accepted": 2}
)"})};
}

void read_results(std::string_view input, const ScratchFolder& folder) {
  for (const char* name : {"a.safetensors", "b.safetensors"}) write_safetensors(folder / name, counting_capture(7));
  for (const char* name : {kSummaryFile, kRoundsFile}) folder.write(name, next_part(input));
  CaptureSet captures({.captures = folder.path(), .prompt_tokens = 1}, two_tap_config());
  const OutputFolder output({.folder = folder.path(), .resume = true}, {kSummaryFile, kRoundsFile});
  const EarlierResults earlier = read_earlier_results(output, experiment(), "d", captures);
  const Acceptance& total = earlier.tally.all.total;
  require(total.requests == std::ranges::count(earlier.finished, true), "each finished capture counts once");
  require(total.accepted_drafts() <= total.rounds * kDraftTokens, "a round accepts no more than it drafts");
}

const FormatList kFormats{{"earlier_results", earlier_results, read_results}};

}  // namespace
}  // namespace dspark::test
