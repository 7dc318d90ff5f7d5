#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "dspark/taps.h"

namespace dspark {

class Request;

/// A view of 32-bit or 64-bit integers, since engines keep both.
template <class Narrow, class Wide>
struct IntegerView {
  constexpr IntegerView() = default;
  constexpr IntegerView(Narrow* values) : narrow(values) {}  // NOLINT(google-explicit-constructor): as a span's
  constexpr IntegerView(Wide* values) : wide(values) {}      // NOLINT(google-explicit-constructor)

  constexpr explicit operator bool() const { return narrow != nullptr || wide != nullptr; }
  constexpr int64_t operator[](int64_t index) const { return narrow != nullptr ? narrow[index] : wide[index]; }

  Narrow* narrow = nullptr;
  Wide* wide = nullptr;
};

using Integers = IntegerView<const int32_t, const int64_t>;
using MutableIntegers = IntegerView<int32_t, int64_t>;

/// What one token takes of one layer's cache, on this rank.
struct CacheLayerSpec {
  int heads = 0;
  /// For each head. A multiple of 16.
  int row_bytes = 0;
  /// How many of the context's last rows the layer reads. None: all.
  std::optional<int> window;

  friend bool operator==(const CacheLayerSpec&, const CacheLayerSpec&) = default;
};

/// A caller's memory for the drafter's cache: [blocks, heads, block_tokens, row_bytes] for each layer, on the drafter's
/// device. It may hold anything at first. Addresses and strides are multiples of 16 bytes.
struct CachePool {
  struct Layer {
    void* data = nullptr;
    /// Which of a step's `block_tables` holds its blocks.
    int table = 0;
  };

  std::span<const Layer> layers;
  int blocks = 0;
  /// A multiple of 64.
  int block_tokens = 0;
  // In bytes.
  int64_t block_stride = 0;
  int64_t head_stride = 0;
  int64_t token_stride = 0;
};

/// [batch, width]: entry i of a row is the block of the request's positions from i * block_tokens on.
struct BlockTable {
  const int32_t* data = nullptr;
  int width = 0;
  /// Entries from one row to the next. 0: `width`.
  int64_t row_stride = 0;
};

/// What a step made of one request. Without drafts, its tokens are 0 and certain, so verifying them stays exact.
enum class StepStatus : int32_t {  // NOLINT(performance-enum-size): callers read it as int32
  kDrafted,
  /// Its position or its anchor said so.
  kSkipped,
  /// Its context and block outgrow its reservation, its block table or `max_positions`.
  kNoRoom,
  /// Its logits are not finite: look in the taps.
  kNotFinite,
};

/// One pass of the target, for Drafter::step. Every array lies on the drafter's device.
struct Step {
  /// The requests, at most `max_batch`.
  int batch = 0;
  /// The pass's rows, rejected ones and padding included: one [rows, taps, width], or up to 16 with some taps each.
  /// `on_device` and `stream` are not read.
  std::span<const Taps> taps;
  /// [batch + 1]: request i has the rows from row_starts[i] to row_starts[i + 1].
  Integers row_starts;
  /// [batch], optional: how many of its last rows the target rejected.
  Integers rejected;
  /// [batch]: of its first row, which follows the context so far. Negative for padding.
  Integers positions;
  /// [batch]: the token after its kept rows. Negative: no drafts, as in an unfinished prompt. Without anchors, the step
  /// only stores context, and writes no output.
  Integers anchors;

  /// With the drafter's own cache: the batch's requests, which bring their temperatures and seeds.
  std::span<const Request* const> requests;
  /// With the caller's: they cover each request's context and `block_rows` positions after it.
  std::span<const BlockTable> block_tables;
  /// [batch], with the caller's cache, as in RequestOptions. Without them, drafts are greedy.
  const float* temperatures = nullptr;
  Integers seeds;

  /// [batch, tokens]. All other outputs are optional.
  MutableIntegers tokens;
  /// [batch, tokens]. 1 without a confidence head.
  float* confidence = nullptr;
  /// [batch, tokens, vocabulary], before the temperature: -infinity for every token that could not be drawn.
  float* logits = nullptr;
  /// [batch]
  StepStatus* status = nullptr;
  /// [batch], optional: the row of each request in outputs of `output_capacity` rows, in place of its place in the
  /// batch. Any other value leaves the request out.
  Integers output_rows;
  int output_capacity = 0;

  /// The cudaStream_t that orders all of these.
  void* stream = nullptr;
};

}  // namespace dspark
