#include "model/drafter/draft_vocabulary.h"

#include <cstring>
#include <numeric>

#include "base/error.h"

namespace dspark {

std::vector<int32_t> read_draft_tokens(Checkpoint& checkpoint, const DrafterConfig& config) {
  if (!config.has_reduced_vocabulary()) return {};
  if (!checkpoint.contains("d2t")) {
    refuse("{}: draft_vocab_size is below vocab_size, but d2t is missing", checkpoint.folder().string());
  }
  const StoredTensor& offsets = checkpoint.tensor("d2t");
  if (offsets.dtype != "I64" || offsets.shape != std::vector<int64_t>{config.draft_vocabulary}) {
    refuse("{}: d2t must be I64 of shape [{}], as draft_vocab_size says", offsets.file.string(),
           config.draft_vocabulary);
  }
  std::vector<int32_t> tokens;
  std::vector<bool> taken(config.vocabulary);
  for (int id = 0; id < config.draft_vocabulary; ++id) {
    int64_t offset = 0;
    std::memcpy(&offset, &offsets.bytes[id * sizeof offset], sizeof offset);
    if (offset < -id || offset >= config.vocabulary - id || taken[id + offset]) {
      refuse(
          "{}: d2t moves draft id {} by {}, to a token that is outside the vocabulary or already taken; it must hold "
          "offsets, not tokens",
          offsets.file.string(), id, offset);
    }
    taken[tokens.emplace_back(id + offset)] = true;
  }
  return tokens;
}

DraftVocabulary::DraftVocabulary(const DrafterConfig& config, Arena& arena, Device& device)
    : device_(device),
      first_id_(config.has_reduced_vocabulary() ? padded(config.vocabulary) : 0),
      has_markov_head_(config.markov_rank > 0),
      tokens_(config.has_reduced_vocabulary() ? config.draft_vocabulary : 0),
      device_tokens_(arena.matrix<int32_t>(1, static_cast<int>(tokens_.size()))) {
  std::iota(tokens_.begin(), tokens_.end(), 0);
  if (!tokens_.empty()) upload();
}

void DraftVocabulary::assign(const std::vector<int32_t>& tokens, Weights& weights) {
  if (tokens.empty()) return;
  tokens_ = tokens;
  upload();
  if (has_markov_head_) weights.gather_rows("markov_w1", {device_tokens_.data, tokens_.size()}, first_id_);
}

void DraftVocabulary::upload() {
  device_.copy(device_tokens_, {tokens_.data(), 1, device_tokens_.cols});
  device_.wait();
}

}  // namespace dspark
