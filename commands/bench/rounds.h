#pragma once

#include <optional>
#include <vector>

#include "commands/bench/floor.h"
#include "commands/bench/profile.h"
#include "commands/bench/samples.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/drafter/started_rank.h"

namespace dspark {

/// What the certified argmax did, and what it could have had to do.
struct Certification {
  /// Of this rank's LM head, per request and draft.
  double rescored_rows = 0;
  /// The round if every row were scored again for every draft.
  double worst_step_ms = 0;
};

struct RoundTimes {
  /// The graph, by the device's clock.
  double step_ms = 0;
  double p99_ms = 0;
  /// The rounds that these two come from.
  int repeats = 0;
  /// The public calls, by the host's: `extend` for each request, then `propose`.
  double call_ms = 0;
  std::optional<Certification> certification;
  std::vector<OperationTime> profile;
};

/// Feeds a drafter noise from its own device, through its public calls, and times it. Used by every rank alike.
class DrafterBench {
 public:
  /// `sampling` has the temperature and the seed of the rounds' requests.
  DrafterBench(LocalDrafter& drafter, int repeats, RequestOptions sampling);

  RoundTimes time_rounds(const RoundLoad& load, bool profile);
  /// The milliseconds to take in a prompt.
  double time_prefill(int tokens);

 private:
  void extend(RequestId request, int rows);
  Samples time_last_round() const;
  Certification certify_last_round(int requests);

  LocalDrafter& drafter_;
  const StartedRank& started_;
  int repeats_;
  RequestOptions sampling_;
  Arena arena_;
  Matrix<Bf16> taps_;
};

}  // namespace dspark
