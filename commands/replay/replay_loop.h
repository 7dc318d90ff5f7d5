#pragma once

#include "commands/captures/capture_set.h"
#include "commands/experiment/experiment.h"
#include "commands/replay/workload.h"
#include "commands/results/journal.h"
#include "dspark/drafter.h"

namespace dspark {

/// Drafts every round of the pending captures, in batches that requests join and leave between rounds, and adds each
/// to the journal as it finishes. One that turns out to be bad joins `work.bad`, and none of its rounds count.
/// With `replay.costs`, each also joins the `traces`. `experiment.drafter.tokens` must be set.
void replay_captures(Drafter& drafter, CaptureSet& captures, Workload& work, const Experiment& experiment,
                     Journal& journal, Traces& traces);

}  // namespace dspark
