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
  /// A prompt's. In a pass that verifies, only their number counts: the most that it may get.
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
  /// Only for prompts: [sequences], with positions that count from their piece's first.
  const BlockSpan* spans = nullptr;
  /// Only for a pass that verifies: [pieces]. Their rows are packed at its end, so all its padding comes first.
  const int32_t* row_counts = nullptr;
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
    const int request = job < blocks.jobs() ? job % blocks.sequences : job - blocks.jobs();
    const Range packed = row_counts != nullptr ? packed_rows(team, request) : Range{};
    if (job < blocks.jobs()) {
      blocks.write(team, job, tables, [&](int sequence) {
        // Of another sequence, only the positions are read.
        BlockSpan span =
            row_counts != nullptr
                ? BlockSpan{sequence, {request == 0 ? 0 : packed.begin, packed.end}, {0, row_counts[sequence]}}
                : spans[sequence];
        span.positions = span.positions.moved(position_of(pieces[span.request]));
        return span;
      });
      return;
    }
    Piece piece = pieces[request];
    if (row_counts != nullptr) piece.rows = packed;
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
  template <class Team>
  DSPARK_HOST_DEVICE Range packed_rows(const Team& team, int request) const {
    const int later = static_cast<int>(pieces.size()) - 1 - request;
    const int end = blocks.rows - team.sum(later, [&](int i) { return row_counts[request + 1 + i]; });
    return {end - row_counts[request], end};
  }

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
