#pragma once

#include "dspark/drafter.h"
#include "kernels/arena.h"
#include "kernels/ops/emit_drafts.h"
#include "kernels/ops/plan_pass.h"

namespace dspark {

/// What the target and a drafter hand each other on the device from pass to pass, with a row for each open request, and
/// the copies of it that the host reads while the next pass runs.
class DecodingMemory {
 public:
  /// The host's copy after one pass and the drafter's step that followed it.
  struct Report {
    // By place in the pass.
    VerifyResult* verify_results = nullptr;
    int32_t* row_counts = nullptr;
    // By row.
    Matrix<int32_t> drafts;
    Matrix<float> confidence;
    StepStatus* status = nullptr;
  };

  /// The most reports that may wait to be read.
  static constexpr int kReports = 2;

  DecodingMemory(Device& device, int requests, int drafts, bool samples);

  DecodingState state() const { return {lengths_, anchors_, on_device_.drafts}; }
  VerifyResult* verify_results() const { return on_device_.verify_results; }
  int32_t* row_counts() const { return on_device_.row_counts; }
  Matrix<const float> confidence() const { return on_device_.confidence; }
  Matrix<const Distribution> distributions() const { return distributions_; }
  /// Where a drafter's step writes, given each request's row.
  DraftOutputs draft_outputs(const int32_t* rows) const;

  /// Enqueues the anchor and the drafts that a request's next pass verifies, from the host.
  void feed(int row, int32_t anchor, const Draft& draft);
  /// Enqueues the copy to the host, where it lasts until that index is used again.
  Report report(int index);

 private:
  /// All lie in one run of words, so that one copy takes them.
  Report laid_out(int32_t* words) const;
  int words() const { return round_up(requests_ * (4 + 2 * drafts_), 2); }

  Device& device_;
  int requests_;
  int drafts_;
  Arena arena_;
  Arena pinned_;
  int32_t* lengths_;
  int32_t* anchors_;
  Matrix<Distribution> distributions_;
  Matrix<int32_t> device_words_;
  Matrix<int32_t> host_words_;
  Report on_device_;
};

}  // namespace dspark
