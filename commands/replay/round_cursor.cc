#include "commands/replay/round_cursor.h"

#include <algorithm>

namespace dspark {

RoundCursor::RoundCursor(const Capture& capture, int draft_tokens, bool every_position)
    : tokens_(capture.tokens), runs_(*capture.scored), draft_tokens_(draft_tokens), every_position_(every_position) {
  skip_spent_runs();
}

int RoundCursor::longest_context() const {
  int longest = 0;
  for (const Range run : runs_) {
    if (run.size() > draft_tokens_) longest = run.end - 1 - draft_tokens_;
  }
  return longest;
}

int RoundCursor::advance(std::span<const int32_t> drafts) {
  const std::span<const int32_t> text = tokens_.subspan(position_ + 1, draft_tokens_);
  const auto accepted = static_cast<int>(std::ranges::mismatch(drafts, text).in1 - drafts.begin());
  if (is_at_round()) next_round_ = position_ + accepted + 1;
  position_ = every_position_ ? position_ + 1 : next_round_;
  skip_spent_runs();
  return accepted;
}

void RoundCursor::skip_spent_runs() {
  for (; !runs_.empty(); runs_ = runs_.subspan(1)) {
    position_ = std::max(position_, runs_.front().begin);
    if (position_ + draft_tokens_ < runs_.front().end) return;
  }
}

}  // namespace dspark
