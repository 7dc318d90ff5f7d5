#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/names.h"
#include "kernels/random.h"
#include "kernels/segment.h"
#include "kernels/verify_result.h"

namespace dspark {

/// The drafts of a pass, and which rows of logits judge them. Each request has `rows_each` of those, for the last rows
/// of its segment; a shorter segment leaves the first ones unused. With one each, there are no drafts.
struct Proposals {
  Segments segments;
  const int32_t* tokens = nullptr;  // of every row of the pass
  int rows_each = 1;

  constexpr int requests() const { return static_cast<int>(segments.size()); }
  /// -1 for a padding request.
  constexpr int drafts(int request) const { return std::min(segments[request].rows.size(), rows_each) - 1; }
  constexpr int32_t draft(int request, int index) const {
    return tokens[segments[request].rows.end - drafts(request) + index];
  }
  /// The row that predicts draft `index`, or the token after the last draft.
  constexpr int row(int request, int index) const { return (request + 1) * rows_each - 1 - drafts(request) + index; }
};

/// Finds each row's highest logit in one rank's share of the vocabulary.
struct BestTokens {
  Matrix<const Bf16> logits;  // [rows, at least the share]
  Range vocabulary;
  Candidate* best = nullptr;  // [rows]
};

/// Accepts the drafts up to the first that is not its row's best token.
struct VerifyGreedy {
  Proposals proposals;
  const Candidate* best = nullptr;         // [rows], over the whole vocabulary
  VerifyResult* verify_results = nullptr;  // [requests]

  DSPARK_HOST_DEVICE VerifyResult rule(int request) const {
    for (int k = 0; k <= proposals.drafts(request); ++k) {
      const Candidate winner = best[proposals.row(request, k)];
      if (!std::isfinite(score_of(winner))) break;
      const bool accepted = k < proposals.drafts(request) && token_of(winner) == proposals.draft(request, k);
      if (!accepted) return make_verify_result(k, token_of(winner));
    }
    return kVerifyFailed;
  }
};

/// softmax(logits / temperature) over the nucleus: the highest logits that hold `top_p` of the mass, and any that tie
/// with the least of them. A row with a NaN or no finite maximum becomes all NaN.
struct Softmax {
  Matrix<const Bf16> logits;  // [rows, vocabulary]
  float temperature = 1;
  float top_p = 1;
  Matrix<float> probabilities;
};

enum class Verification : uint8_t { kToken, kBlock };
template <>
inline constexpr std::array kNames<Verification>{"token", "block"};

/// Accepts drafts and draws the next token so that the output follows the target's distribution exactly.
///
/// Token by token, a draft d passes with probability p(d) / q(d), up to the first that fails. Block verification
/// (arXiv 2403.10444) carries a shortfall on to later drafts, which can make up for it, and never accepts fewer on
/// average.
struct VerifySampled {
  Verification method = Verification::kToken;
  Proposals proposals;
  Matrix<const float> target;              // p: [rows, vocabulary]
  Matrix<const float> drafter;             // q, in the same rows
  VerifyResult* verify_results = nullptr;  // [requests]

  /// The rule, for both devices. `scan.sum(f)` and `scan.max(f)` reduce f(token) over the vocabulary.
  template <class Scan>
  DSPARK_HOST_DEVICE VerifyResult rule(int request, const Scan& scan) const {
    const int drafts = proposals.drafts(request);
    if (drafts < 0) return kVerifyFailed;
    for (int k = 0; k <= drafts; ++k) {
      if (std::isnan(*target.row(proposals.row(request, k)))) return kVerifyFailed;
    }
    const Prefix prefix = method == Verification::kToken ? accept_tokens(request) : accept_block(request, scan);

    // Where rounding leaves no excess, or no draft was refused, the token comes from p itself.
    Excess weights = excess(request, prefix);
    if (prefix.length == drafts || !(scan.sum(weights) > 1e-8F)) weights = {1, weights.p, nullptr};
    const uint64_t key = random_bits(proposals.segments[request].key, 0);
    const Candidate next =
        scan.max([&](int32_t token) { return make_candidate(logf(weights(token)) + gumbel_noise(key, token), token); });
    return make_verify_result(prefix.length, token_of(next));
  }

 private:
  /// Accepted drafts, and the share of the target's mass that is left to what follows them.
  struct Prefix {
    int length = 0;
    float share = 1;
  };

  /// max(share p - q, 0)
  struct Excess {
    float share;
    const float* p;
    const float* q;

    DSPARK_HOST_DEVICE float operator()(int32_t token) const {
      return q == nullptr ? p[token] : fmaxf(share * p[token] - q[token], 0);
    }
  };

  constexpr Excess excess(int request, Prefix prefix) const {
    const int row = proposals.row(request, prefix.length);
    return {prefix.share, target.row(row), drafter.row(row)};
  }

  constexpr float ratio(int request, int index) const {
    const int row = proposals.row(request, index);
    const int32_t token = proposals.draft(request, index);
    return target.row(row)[token] == 0 ? 0 : target.row(row)[token] / drafter.row(row)[token];
  }

  /// Whether a draw of its own for draft `index` falls below `chance`: never at 0, and always at 1.
  constexpr bool passes(int request, int index, float chance) const {
    return static_cast<float>(random_bits(proposals.segments[request].key, 1 + index) >> 40) * 0x1p-24F < chance;
  }

  constexpr Prefix accept_tokens(int request) const {
    int k = 0;
    while (k < proposals.drafts(request) && passes(request, k, ratio(request, k))) ++k;
    return {k, 1};
  }

  template <class Scan>
  DSPARK_HOST_DEVICE Prefix accept_block(int request, const Scan& scan) const {
    Prefix longest;
    for (Prefix prefix; prefix.length < proposals.drafts(request) && prefix.share > 0;) {
      prefix = {prefix.length + 1, fminf(1, prefix.share * ratio(request, prefix.length))};
      float chance = prefix.share;
      if (prefix.length < proposals.drafts(request) && prefix.share < 1) {
        const float mass = scan.sum(excess(request, prefix));
        chance = mass / (mass + 1 - prefix.share);
      }
      if (passes(request, prefix.length - 1, chance)) longest = prefix;
    }
    return longest;
  }
};

}  // namespace dspark
