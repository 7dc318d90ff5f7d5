#pragma once

#include <vector>

#include "commands/captures/capture_set.h"
#include "commands/results/journal.h"

namespace dspark {

/// A request's entry in the journal, with all that identifies its capture.
FinishedRequest identify(const Capture& capture);

/// Resumes the journal, and says for each capture whether it is finished. Refuses if one that is has changed.
std::vector<bool> resume_replay(Journal& journal, CaptureSet& captures, int draft_tokens, Traces& traces);

}  // namespace dspark
