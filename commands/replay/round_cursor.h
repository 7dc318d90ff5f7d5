#pragma once

#include <cstdint>
#include <span>

#include "commands/captures/capture.h"

namespace dspark {

/// Where a capture's rounds fall. The first of a scored run is at its start; each further one follows the drafts that
/// the one before had right; and all of a round's drafts lie within its run. The capture must outlive it.
class RoundCursor {
 public:
  /// With `every_position`, it also stops between the rounds.
  RoundCursor(const Capture& capture, int draft_tokens, bool every_position = false);

  /// True from the start if the capture is too short for a round.
  bool done() const { return runs_.empty(); }
  /// The anchor's position, which is also the length of its context.
  int position() const { return position_; }
  bool is_at_round() const { return position_ >= next_round_; }
  int32_t anchor() const { return tokens_[position_]; }
  /// The last position that any round can have. 0 when done.
  int longest_context() const;

  /// Moves on from a position with these drafts, and returns how many were accepted.
  int advance(std::span<const int32_t> drafts);

 private:
  void skip_spent_runs();

  std::span<const int32_t> tokens_;
  std::span<const Range> runs_;
  int draft_tokens_;
  bool every_position_;
  int position_ = 0;
  int next_round_ = 0;
};

}  // namespace dspark
