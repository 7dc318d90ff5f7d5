#pragma once

#include "dspark/drafter.h"

namespace dspark {

/// Spreads a draft's distributions over the vocabulary.
inline void add_probabilities(Draft& draft, size_t vocabulary) {
  draft.probabilities.assign(draft.distributions.size() * vocabulary, 0);
  for (size_t k = 0; k < draft.distributions.size(); ++k) {
    for (const auto [token, chance] : draft.distributions[k]) draft.probabilities[k * vocabulary + token] = chance;
  }
}

}  // namespace dspark
