#pragma once

#include <cstdint>
#include <span>

#include "kernels/matrix.h"
#include "kernels/page_tables.h"
#include "kernels/random.h"
#include "kernels/segment.h"
#include "kernels/verify_result.h"

namespace dspark {

/// In place of a position: wherever the request's last pass left it, which only the device knows.
inline constexpr int32_t kAfterLastPass = -1;

/// What the host says about one request of a target's pass. A padding request has no rows.
struct Piece {
  uint64_t seed = 0;
  Range rows;
  int32_t position = 0;
  /// Which of the open requests it is.
  int32_t state = 0;
  /// Not 0 if more of its prompt follows, so that the next token is no anchor.
  int32_t unfinished = 0;
  int32_t padding = 0;
};

/// What the device keeps of each open request between passes.
struct DecodingState {
  int32_t* lengths = nullptr;
  int32_t* anchors = nullptr;
  Matrix<int32_t> drafts;
};

/// Derives all that a target's pass reads. As PlanRound, it lets no successor start early.
struct PlanPass {
  std::span<const Piece> pieces;
  /// [sequences], with positions that count from their piece's first.
  const BlockSpan* spans = nullptr;
  PageTables tables;
  DecodingState state;

  BlockPlan blocks;
  /// Each anchor and its drafts. Null for prompts, whose tokens the host gives.
  int32_t* tokens = nullptr;
  // [pieces]
  Segment* segments = nullptr;
  int32_t* last_rows = nullptr;
  VerifyResult* verify_results = nullptr;

  constexpr int jobs() const { return blocks.jobs() + static_cast<int>(pieces.size()); }

  template <class Team>
  DSPARK_HOST_DEVICE void run(const Team& team, int job) const {
    if (job < blocks.jobs()) {
      blocks.write(team, job, tables, [&](int sequence) {
        BlockSpan span = spans[sequence];
        span.positions = span.positions.moved(position_of(pieces[span.request]));
        return span;
      });
      return;
    }
    const int request = job - blocks.jobs();
    const Piece piece = pieces[request];
    team.for_each(tokens != nullptr ? piece.rows.size() : 0, [&](int i) {
      tokens[piece.rows.begin + i] = i == 0 ? state.anchors[piece.state] : state.drafts.row(piece.state)[i - 1];
    });
    if (!team.leads()) return;
    // Keyed by the first position that the pass decides, so no draw is used twice. A drafter's come from stream 0.
    const int position = position_of(piece);
    const int decided = position + (tokens != nullptr ? 1 : piece.rows.size());
    segments[request] = {piece.rows, position, piece.state, random_bits(random_bits(piece.seed, 1), decided)};
    last_rows[request] = std::max(piece.rows.end - 1, 0);
    verify_results[request] = 0;
  }

 private:
  constexpr int position_of(const Piece& piece) const {
    return piece.position == kAfterLastPass ? state.lengths[piece.state] : piece.position;
  }
};

/// The rows of CommitPass::step.
enum StepField : uint8_t { kRowStarts, kRowEnds, kPositions, kAnchors, kOutputRows, kStepFields };

/// Ends a target's pass: moves each request past the rows that it keeps, which is all of the cache's rollback, and
/// writes the arrays of the drafter's step.
struct CommitPass {
  std::span<const Piece> pieces;
  const Segment* segments = nullptr;
  const VerifyResult* verify_results = nullptr;
  bool prompts = false;
  DecodingState state;
  Matrix<int32_t> step;  // [kStepFields, pieces]

  static constexpr int jobs() { return 1; }

  template <class Team>
  DSPARK_HOST_DEVICE void run(const Team& team, int /*job*/) const {
    team.for_each(static_cast<int>(pieces.size()), [&](int request) {
      const Segment segment = segments[request];
      if (segment.rows.size() == 0) return;
      const VerifyResult result = verify_results[request];
      const int kept = prompts ? segment.rows.size() : 1 + accepted_by(result);
      state.lengths[segment.state] = segment.position + kept;
      state.anchors[segment.state] = token_of(result);
      step.row(kRowStarts)[request] = segment.rows.begin;
      step.row(kRowEnds)[request] = segment.rows.begin + kept;
      step.row(kPositions)[request] = segment.position;
      step.row(kAnchors)[request] = pieces[request].unfinished != 0 ? -1 : token_of(result);
      step.row(kOutputRows)[request] = segment.state;
    });
  }
};

}  // namespace dspark
