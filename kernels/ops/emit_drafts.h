#pragma once

#include <cmath>
#include <cstdint>

#include "base/bf16.h"
#include "dspark/step.h"
#include "kernels/candidate.h"
#include "kernels/matrix.h"
#include "kernels/ops/sampling.h"

namespace dspark {

/// Where a round's results go, as in Step.
struct DraftOutputs {
  MutableIntegers tokens;
  float* confidence = nullptr;
  float* logits = nullptr;
  StepStatus* status = nullptr;
  Integers rows;
  int capacity = 0;
  /// [rows, drafts], optional.
  Distribution* distributions = nullptr;
};

/// Writes a round's results, with confidence = sigmoid(weight . concat(hidden, embedding[previous token]) + bias).
struct EmitDrafts {
  /// Without the padding.
  int requests = 0;
  /// [1 + drafts, sequences]: the anchors, then each step's winners.
  Matrix<const Candidate> chain;
  /// [sequences * block_rows, width]; a request's drafts come from the last rows of its block.
  Matrix<const Bf16> hidden;
  /// [vocabulary, rank]; a rank of 0 leaves it out.
  Matrix<const Bf16> embedding;
  /// Null without a confidence head.
  const Bf16* weight = nullptr;
  const Bf16* bias = nullptr;
  /// Only for a reduced vocabulary: the tokens that the chain's ids stand for, from `first_id` on.
  const int32_t* tokens = nullptr;
  int first_id = 0;
  int vocabulary = 0;

  /// As the plan left them: [sequences], and [tables, sequences].
  const StepStatus* planned = nullptr;
  Matrix<const int32_t> unmapped;
  /// Only of a sampled round: [sequences], and [sequences * drafts, kMaxDistributionSize].
  const Sampler* samplers = nullptr;
  Matrix<const Candidate> support;

  DraftOutputs out;

  constexpr int drafts() const { return chain.rows - 1; }
  constexpr const Bf16* hidden_of(int request, int draft) const {
    return hidden.row((request + 1) * (hidden.rows / chain.cols) - drafts() + draft);
  }
  constexpr const Bf16* previous_of(int request, int draft) const {
    return embedding.row(token_of(chain.row(draft)[request]));
  }

  /// Writes one draft. `dots` is the confidence head's product.
  template <class Team>
  DSPARK_HOST_DEVICE void write(const Team& team, int request, int draft, float dots) const {
    const int64_t row = out.rows ? out.rows[request] : request;
    if (out.rows && (row < 0 || row >= out.capacity)) return;
    const int64_t place = row * drafts() + draft;
    const StepStatus status = status_of(request);
    const bool drafted = status == StepStatus::kDrafted;
    const Candidate winner = drafted ? with_token(chain.row(draft + 1)[request]) : make_candidate(0, 0);
    if (team.leads()) {
      if (out.tokens.narrow != nullptr) out.tokens.narrow[place] = token_of(winner);
      if (out.tokens.wide != nullptr) out.tokens.wide[place] = token_of(winner);
      const float confidence = weight != nullptr ? 1 / (1 + expf(-(dots + to_float(*bias)))) : 1;
      if (out.confidence != nullptr) out.confidence[place] = drafted ? confidence : 0;
      if (out.status != nullptr && draft == 0) out.status[row] = status;
    }

    const bool sampled = drafted && support && samplers[request].temperature != 0;
    const int size = sampled ? support.cols : 1;
    const auto entry = [&](int i) { return sampled ? with_token(support.row(request * drafts() + draft)[i]) : winner; };
    if (out.logits != nullptr) spread(team, size, entry, out.logits + place * vocabulary);
    if (out.distributions == nullptr) return;
    normalise(team, size, entry, sampled ? samplers[request] : Sampler{.temperature = 1}, out.distributions[place]);
  }

 private:
  DSPARK_HOST_DEVICE StepStatus status_of(int request) const {
    if (planned[request] != StepStatus::kDrafted) return planned[request];
    for (int table = 0; table < unmapped.rows; ++table) {
      if (unmapped.row(table)[request] != 0) return StepStatus::kNoRoom;
    }
    bool finite = true;
    for (int k = 1; k < chain.rows; ++k) finite &= std::isfinite(score_of(chain.row(k)[request]));
    return finite ? StepStatus::kDrafted : StepStatus::kNotFinite;
  }

  constexpr Candidate with_token(Candidate id) const {
    return tokens == nullptr || id == 0 ? id : make_candidate(score_of(id), tokens[token_of(id) - first_id]);
  }

  template <class Team, class Entry>
  DSPARK_HOST_DEVICE void spread(const Team& team, int size, const Entry& entry, float* logits) const {
    team.for_each(vocabulary, [&](int token) { logits[token] = -INFINITY; });
    team.sync();
    team.for_each(size, [&](int i) {
      if (entry(i) != 0) logits[token_of(entry(i))] = score_of(entry(i));
    });
  }

  template <class Team, class Entry>
  DSPARK_HOST_DEVICE static void normalise(const Team& team, int size, const Entry& entry, Sampler sampler,
                                           Distribution& to) {
    const float best = score_of(team.max(size, entry));
    const auto weight_of = [&](int i) { return entry(i) != 0 ? sampler.weight(score_of(entry(i)), best) : 0; };
    const auto total = static_cast<float>(team.sum(size, weight_of));
    const int count = team.compact(
        size, [&](int i) { return entry(i) != 0; },
        [&](int place, int i) { to.entries[place] = {token_of(entry(i)), static_cast<float>(weight_of(i)) / total}; });
    if (team.leads()) to.size = count;
  }
};

}  // namespace dspark
