#include "runtime/target/decoding_memory.h"

#include <bit>
#include <vector>

namespace dspark {

DecodingMemory::DecodingMemory(Device& device, int requests, int drafts, bool samples)
    : device_(device),
      requests_(requests),
      drafts_(drafts),
      arena_(device),
      pinned_(device, Memory::kHost),
      lengths_(arena_.array<int32_t>(requests)),
      anchors_(arena_.array<int32_t>(requests)),
      distributions_(arena_.matrix<Distribution>(requests, samples ? drafts : 0)),
      device_words_(arena_.matrix<int32_t>(1, words())),
      host_words_(pinned_.matrix<int32_t>(kReports, words())),
      on_device_(laid_out(device_words_.data)) {}

DecodingMemory::Report DecodingMemory::laid_out(int32_t* words) const {
  int32_t* drafts = words + 4 * requests_;
  return {.verify_results = reinterpret_cast<VerifyResult*>(words),
          .row_counts = words + 3 * requests_,
          .drafts = {drafts, requests_, drafts_},
          .confidence = {reinterpret_cast<float*>(drafts + requests_ * drafts_), requests_, drafts_},
          .status = reinterpret_cast<StepStatus*>(words + 2 * requests_)};
}

DraftOutputs DecodingMemory::draft_outputs(const int32_t* rows) const {
  return {.tokens = on_device_.drafts.data,
          .confidence = on_device_.confidence.data,
          .status = on_device_.status,
          .rows = rows,
          .capacity = requests_,
          .distributions = distributions_.data};
}

void DecodingMemory::feed(int row, int32_t anchor, const Draft& draft) {
  device_.patch(anchors_, {{{row, anchor}}});
  std::vector<Patch> tokens;
  std::vector<Patch> confidence;
  std::vector<Patch> words;
  for (int k = 0; k < std::ssize(draft.tokens); ++k) {
    tokens.push_back({k, draft.tokens[k]});
    confidence.push_back({k, std::bit_cast<int32_t>(draft.confidence.empty() ? 1 : draft.confidence[k])});
    if (!distributions_) continue;
    const std::vector<TokenProbability> certain{{draft.tokens[k], 1}};
    const std::vector<TokenProbability>& entries = draft.distributions.empty() ? certain : draft.distributions[k];
    auto word = static_cast<int32_t>(k * sizeof(Distribution) / sizeof(int32_t));
    words.push_back({word++, static_cast<int32_t>(entries.size())});
    for (const auto [token, probability] : entries) {
      words.push_back({word++, token});
      words.push_back({word++, std::bit_cast<int32_t>(probability)});
    }
  }
  device_.patch(on_device_.drafts.row(row), tokens);
  device_.patch(reinterpret_cast<int32_t*>(on_device_.confidence.row(row)), confidence);
  device_.patch(reinterpret_cast<int32_t*>(distributions_.row(row)), words);
}

DecodingMemory::Report DecodingMemory::report(int index) {
  device_.copy(host_words_.row_range({index, index + 1}), device_words_);
  return laid_out(host_words_.row(index));
}

}  // namespace dspark
