#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/float_types.h"

namespace dspark {

/// The target's hidden states at consecutive positions: [rows, taps, width], row-major.
struct Taps {
  const void* data = nullptr;
  FloatType type = FloatType::kBf16;
  int rows = 0;
  int taps = 0;
  int width = 0;
  /// Values from one row to the next, where a row holds more than its taps. 0: taps * width.
  int64_t row_stride = 0;
  /// Whether `data` is bf16 in the memory of the drafter's device, complete and unchanged until the next `propose`.
  bool on_device = false;

  int64_t stride() const { return row_stride != 0 ? row_stride : int64_t{taps} * width; }
  bool is_well_formed() const {
    return rows >= 0 && taps >= 0 && width >= 0 && stride() >= int64_t{taps} * width && (data != nullptr || rows == 0);
  }
};

struct RequestOptions {
  /// Below 1e-5, drafts are greedy.
  float temperature = 0;
  /// Sampled drafts are a function of the seed, the position and the logits alone.
  uint64_t seed = 0;
  /// The longest context to set cache aside for. Within it, the request never finds the cache full.
  int reserve_tokens = 0;
};

struct Draft {
  std::vector<int32_t> tokens;
  /// For each token, the predicted chance that it is accepted if those before it are. Empty without a confidence head.
  std::vector<float> confidence;
  /// Only with DrafterOptions::inspect: [tokens, vocabulary] logits before the temperature, and the [tokens, hidden]
  /// states that the LM head read.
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

  /// Whether the cache has room for this reservation now. Refuses, with the sizes, one that can never fit.
  virtual bool can_reserve(int tokens) const = 0;

  /// Starts a sequence with no context. The drafter must outlive it.
  Request open(const RequestOptions& options = {});

  /// Drafts, for each request, the tokens that follow its anchor: the token after its context, which the target has
  /// sampled but not processed. The contexts stay as they are.
  std::vector<Draft> propose(std::span<const Request* const> requests, std::span<const int32_t> anchors);

  /// The same calls by id, for code that forwards them to another drafter.
  virtual RequestId open_request(const RequestOptions& options) = 0;
  virtual void extend_request(RequestId request, const Taps& taps) = 0;
  virtual std::vector<Draft> propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors) = 0;
  virtual void close_request(RequestId request) noexcept = 0;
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
