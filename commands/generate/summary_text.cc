#include "commands/generate/summary_text.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "commands/reports/acceptance_table.h"
#include "commands/reports/figure_text.h"
#include "commands/reports/low_acceptance.h"

namespace dspark {

std::string generation_text(const ResultJson& summary) {
  const auto figure = [](const ResultJson& json, const char* key) { return json.at(key).get<double>(); };
  const auto median = [&](const ResultJson& json, const char* key) { return figure(json.at(key), "p50"); };
  std::string text = fmt::format(
      "{} new tokens for {} prompts, at {:.1f} tokens/s (device {}, ranks {}, transport {}).\n",
      figure(summary, "new_tokens"), figure(summary, "requests"), figure(summary, "tokens_per_second"),
      summary.at("device").get<std::string>(), figure(summary, "ranks"), summary.at("transport").get<std::string>());
  if (summary.at("rounds") > 0) {
    const ResultJson& interval = summary.at("acceptance_interval");
    text += fmt::format("Acceptance length {:.3f}{} over {} rounds; accepted, by draft position: {:.2f}.\n",
                        figure(summary, "acceptance_length"),
                        interval.is_null() ? "" : fmt::format(" (95% interval {})", interval_text(interval)),
                        figure(summary, "rounds"),
                        fmt::join(summary.at("acceptance_by_position").get<std::vector<double>>(), " "));
    text +=
        fmt::format("Up to the outputs' ends, a round emitted {:.3f} tokens.\n", figure(summary, "emitted_per_round"));
    if (summary.contains("costs")) {
      text += fmt::format("The schedule drafted for {:.0f}% of the decoding steps, and then verified {:.2f} drafts.\n",
                          100 * figure(summary, "drafted_share"), figure(summary, "verified_per_round"));
    }
    if (!summary.at("acceptance_by_group").empty()) text += acceptance_table(summary);
  }
  if (const ResultJson& failure = summary.at("drafter_failure"); !failure.is_null()) {
    text += fmt::format("Drafting ended early: {}.\n", printable(failure.get<std::string>()));
  }
  if (const ResultJson& plain = summary.at("plain"); !plain.is_null()) {
    text += fmt::format("Plain decoding gave {:.1f} tokens/s, so drafting made it {:.2f} times as fast.",
                        figure(plain, "tokens_per_second"), figure(plain, "speedup"));
    const bool samples = summary.at("experiment").at("sampling").at("temperature") > 0;
    text += samples ? " Sampled outputs differ by chance.\n"
                    : fmt::format(" {} of {} outputs are identical.\n", figure(plain, "identical_outputs"),
                                  figure(summary, "requests"));
    if (plain.at("speedup") < 1 && summary.at("rounds") > 0 && !plain.at("verify_ms").is_null() &&
        !summary.contains("costs")) {
      text += fmt::format(
          "A round emitted {:.2f} tokens, but its pass took {:.2f} times as long as a plain one, and the drafter "
          "{:.2f} "
          "times more. generate.schedule: confidence verifies only the drafts that pay.\n",
          figure(summary, "emitted_per_round"), median(summary, "verify_ms") / median(plain, "verify_ms"),
          median(summary, "latency_ms") / median(plain, "verify_ms"));
    }
  }
  return text + low_acceptance_text(low_acceptance_causes(summary));
}

}  // namespace dspark
