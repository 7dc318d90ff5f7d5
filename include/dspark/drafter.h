#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "dspark/error.h"
#include "dspark/prefix.h"
#include "dspark/step.h"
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
  /// Whether it has a confidence head.
  bool has_confidence = false;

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
  /// For the prompt's whole pages. Those that the cache has already are shared, and Request::length says how far they
  /// reach. The others are offered to later requests once they are stored.
  std::vector<PageKey> page_keys;
  /// The first position that the caller has taps for. Those between the shared pages and it are left out of the
  /// context; a drafter with a window then leaves out the shared pages too.
  int first_position = 0;
  /// Only requests of one tenant share pages, whatever their keys.
  uint64_t tenant = 0;
  /// The most positions to take from shared pages, for an engine that has the taps of the others anyway.
  int share_up_to = std::numeric_limits<int>::max();
};

struct TokenProbability {
  int32_t token = 0;
  float probability = 0;

  friend bool operator==(TokenProbability, TokenProbability) = default;
};

/// A sampled draft is drawn from the tokens whose probability is at least 1 / this, or else is the most probable one.
inline constexpr int kMaxDistributionSize = 1024;

/// Whether drafts get their `probabilities`, which are as large as the vocabulary, beside their `distributions`.
enum class Probabilities : uint8_t { kDense, kSparse };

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
  /// For each sampled token, those of its `probabilities` that are not 0, by ascending token.
  std::vector<std::vector<TokenProbability>> distributions;
};

using RequestId = int64_t;
class Request;

/// Guesses the next tokens of many sequences at once, from the target's hidden states. One thread at a time may use
/// it. A call that throws an InputError changes nothing; after a RunError, a local drafter can only be destroyed.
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
                             std::span<const Embeddings> embeddings = {}, Probabilities form = Probabilities::kDense);

  // A remote drafter refuses the next four.

  /// Stores the rows that the target kept and drafts after them, in the order of `step.stream`. It never waits for the
  /// device, so what only the device knows ends up in `step.status`, and a lost rank is thrown by a later call. With
  /// the caller's cache, it can be captured in a CUDA graph.
  void step(const Step& step);

  /// What a CachePool must hold, layer by layer.
  virtual std::vector<CacheLayerSpec> cache_layers() const;
  /// Replaces the cache, its own or an earlier pool, with the caller's. No request may be open, and none can be opened
  /// afterwards. Graphs that the caller has captured must be captured again.
  virtual void bind_cache(const CachePool& pool);

  /// Replaces the weights, in place, so captured graphs stay valid. Open requests keep their cache rows, but no later
  /// request shares them. Another model is refused before anything changes; after a damaged value, reload another.
  virtual void reload(const std::filesystem::path& folder);

  // The same calls by id, for code that forwards them to another drafter.
  virtual bool can_reserve_for(uint64_t /*tenant*/, int tokens) const { return can_reserve(tokens); }
  virtual RequestId open_request(const RequestOptions& options) = 0;
  /// Raises the request's reservation to at least `tokens`, and returns the longest context that it now has room for.
  virtual int reserve_request(RequestId request, int tokens) = 0;
  virtual void extend_request(RequestId request, const Taps& taps) = 0;
  std::vector<Draft> propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                 std::span<const Embeddings> embeddings = {},
                                 Probabilities form = Probabilities::kDense);
  virtual void close_request(RequestId request) noexcept = 0;
  virtual int request_length(RequestId request) const;
  virtual void confirm_request(RequestId request, int length);
  virtual void add_request_keys(RequestId /*request*/, std::span<const PageKey> /*keys*/) {}

 private:
  std::vector<RequestId> ids_of(std::span<const Request* const> requests) const;

  virtual void run_step(const Step& step, std::span<const RequestId> requests);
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
  /// Where the next `extend` begins: at first, the end of the shared pages, or `first_position`.
  int length() const;
  /// Keys the pages that follow those with keys, so that a later turn can share the answer too. It has no effect on
  /// a context that leaves positions out, or under a window on a page that it has left, or after a `step`.
  void add_page_keys(std::span<const PageKey> keys);

  /// Raises the reservation. Drafter::step stores nothing beyond it.
  void reserve(int tokens);
  /// Says that the steps so far have stored this many positions, which only the device knew. That becomes its length,
  /// and its keyed pages below it can be shared.
  void confirm(int length);

  void close() noexcept;
  /// For the drafter's calls by id.
  RequestId id() const { return id_; }

 private:
  friend Drafter;
  Drafter& drafter() const;
  Request(Drafter& drafter, RequestId id) : drafter_(&drafter), id_(id) {}

  Drafter* drafter_;
  RequestId id_;
};

}  // namespace dspark
