#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/drafter/embedding_stage.h"
#include "runtime/drafter/lockstep.h"
#include "runtime/drafter/request_table.h"

namespace dspark {

/// `extend` and `propose`, as steps. Rows wait on the device, so that those of a whole batch share the round's pass.
class HostRounds {
 public:
  /// The engine and the table must outlive it.
  HostRounds(DrafterEngine& engine, RequestTable& requests, Lockstep lockstep);

  void extend(RequestId id, const Taps& taps);
  std::vector<Draft> propose(std::span<const RequestId> batch, std::span<const int32_t> anchors,
                             std::span<const Embeddings> embeddings);
  /// Enqueues the pass of the rows that wait, if any do.
  void flush();
  bool is_waiting(RequestId id) const { return std::ranges::count(waiting_, id, &Entry::id) > 0; }

 private:
  /// One request of the next step.
  struct Entry {
    RequestId id = kNoRequest;
    Range rows;
    int32_t position = 0;
    int32_t anchor = -1;
    int32_t stand_in = 0;
  };

  OpenRequest& confirmed(RequestId id);
  int staged_rows() const { return waiting_.empty() ? 0 : waiting_.back().rows.end; }
  Entry& entry_for(RequestId id, int position);
  int32_t stage_embeddings(const Embeddings& embeddings, int place);
  void run(std::span<const Entry> entries, int batch);
  Draft draft_of(int place, bool is_sampled) const;

  DrafterEngine& engine_;
  RequestTable& requests_;
  Lockstep lockstep_;
  TapStage taps_;
  EmbeddingStage embeddings_;
  std::vector<Entry> waiting_;
  /// Whether the device may still be reading the stage's pinned rows.
  bool is_stage_busy_ = false;
  Mirror<int32_t> arrays_;
  Arena pinned_;
  DraftOutputs results_;
};

}  // namespace dspark
