#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "dspark/error.h"
#include "dspark/taps.h"

namespace dspark {

/// What a target must know to feed a drafter.
struct DrafterInfo {
  /// The width of the embedding and of the LM head.
  int hidden = 0;
  int vocabulary = 0;
  /// The target's 0-based layers whose outputs are tapped, in the order of a row of taps.
  std::vector<int> tap_layers;
  int tap_width = 0;
  TapKind tap_kind = TapKind::kPrefix;
  /// Drafts per round.
  int tokens = 0;
  /// A round's input for one request: the anchor, then `mask_token` in each other row.
  int block_rows = 0;
  int mask_token = 0;
  /// The most requests in one round.
  int max_batch = 0;
  /// A context must be shorter than this.
  int max_positions = 0;

  friend bool operator==(const DrafterInfo&, const DrafterInfo&) = default;
};

struct RequestOptions {
  /// Below 1e-5, drafts are greedy.
  float temperature = 0;
  /// Sampled drafts are a function of the seed, the position and the logits alone. A verifier's own random numbers
  /// must be independent of them.
  uint64_t seed = 0;
  /// The longest context to set cache aside for. Within it, the request never finds the cache full.
  int reserve_tokens = 0;
};

struct Draft {
  std::vector<int32_t> tokens;
  /// For each token, the predicted chance that it is accepted if those before it are. Empty without a confidence head.
  std::vector<float> confidence;
  /// [tokens, vocabulary]: the distribution that each token was drawn from, which an exact verifier needs. Empty for a
  /// greedy draft, whose tokens were certain.
  std::vector<float> probabilities;
  /// Only when `replay` inspects a drafter: [tokens, vocabulary] logits before the temperature, and the
  /// [tokens, hidden] states that the LM head read.
  std::vector<float> logits;
  std::vector<float> hidden;
};

using RequestId = int64_t;
class Request;

/// Guesses the next tokens of many sequences at once, from the target's hidden states. One thread at a time may use
/// it. A call that throws an InputError changes nothing; after a RunError, the drafter can only be destroyed.
class Drafter {
 public:
  Drafter() = default;
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;
  virtual ~Drafter() = default;

  virtual const DrafterInfo& info() const = 0;

  /// The CUDA device index of a drafter that computes on a GPU of this process.
  virtual std::optional<int> gpu() const { return std::nullopt; }

  /// Whether the cache has room for this reservation now. Refuses, with the sizes, one that can never fit.
  virtual bool can_reserve(int tokens) const = 0;

  /// Starts a sequence with no context. The drafter must outlive it.
  Request open(const RequestOptions& options = {});

  /// Drafts, for each request, the tokens that follow its anchor: the token after its context, which the target has
  /// sampled but not processed. The contexts stay as they are.
  ///
  /// `embeddings` is empty, or has an entry for each request; one with no rows leaves its request to the token ids.
  /// The Markov head reads the anchor's id either way.
  std::vector<Draft> propose(std::span<const Request* const> requests, std::span<const int32_t> anchors,
                             std::span<const Embeddings> embeddings = {});

  // The same calls by id, for code that forwards them to another drafter.
  virtual RequestId open_request(const RequestOptions& options) = 0;
  /// Raises the request's reservation to at least `tokens`, and returns the longest context that it now has room for.
  virtual int reserve_request(RequestId request, int tokens) = 0;
  virtual void extend_request(RequestId request, const Taps& taps) = 0;
  std::vector<Draft> propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                 std::span<const Embeddings> embeddings = {});
  virtual void close_request(RequestId request) noexcept = 0;

 private:
  /// `propose_for` has checked the arguments against `info()`.
  virtual std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                       std::span<const Embeddings> embeddings) = 0;
};

/// One sequence in a drafter's cache. Its pages are freed when it is closed or destroyed.
class Request {
 public:
  Request(Request&& other) noexcept : drafter_(std::exchange(other.drafter_, nullptr)), id_(other.id_) {}
  Request& operator=(Request&& other) noexcept;
  ~Request() { close(); }

  /// Appends the positions that the target has processed and kept.
  void extend(const Taps& taps);
  void close() noexcept;

 private:
  friend Drafter;
  Request(Drafter& drafter, RequestId id) : drafter_(&drafter), id_(id) {}

  Drafter* drafter_;
  RequestId id_;
};

}  // namespace dspark
