#pragma once

#include <vector>

#include "kernels/arena.h"
#include "model/drafter/drafter_config.h"
#include "model/weights/weights.h"

namespace dspark {

/// The token of each draft id, from `d2t`, or none if the vocabulary is whole. Refuses tokens that repeat or do not
/// exist.
std::vector<int32_t> read_draft_tokens(Checkpoint& checkpoint, const DrafterConfig& config);

/// The tokens that the LM head scores, where those are only some of the target's.
///
/// The Markov chain then runs on ids of its own, which follow the vocabulary, and `markov_w1` has a row for each. So a
/// step's winner is the next step's row as it stands, and only the finished drafts are turned into tokens.
class DraftVocabulary {
 public:
  /// Until `assign`, the draft ids stand for the first tokens.
  DraftVocabulary(const DrafterConfig& config, Arena& arena, Device& device);

  /// Call it after each load of `weights`.
  void assign(const std::vector<int32_t>& tokens, Weights& weights);

  /// The chain's id for draft id 0.
  int first_id() const { return first_id_; }
  int32_t token(int draft_id) const { return tokens_.empty() ? draft_id : tokens_[draft_id]; }
  /// Null if the vocabulary is whole.
  const int32_t* device_tokens() const { return device_tokens_.data; }

 private:
  void upload();

  Device& device_;
  int first_id_;
  bool has_markov_head_;
  std::vector<int32_t> tokens_;
  Matrix<int32_t> device_tokens_;
};

}  // namespace dspark
