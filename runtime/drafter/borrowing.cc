#include "runtime/drafter/borrowing.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/caller_gpu.h"

namespace dspark {
namespace {

void borrow(ShardSpec& spec, std::string_view name, const BorrowedRows& lent, const char* what) {
  if (lent.data == nullptr) return;
  WeightSpec& entry = *std::ranges::find(spec.weights, name, &WeightSpec::name);
  if (entry.format != WeightFormat::kBf16) {
    refuse("{} is bf16, but drafter.weights is {}; leave it to be read from target.path", what, name_of(entry.format));
  }
  if (lent.width != spec.config.hidden) {
    refuse("{} has a width of {}, but hidden_size is {}", what, lent.width, spec.config.hidden);
  }
  const Range share = spec.shape.vocabulary;
  const bool is_aligned = reinterpret_cast<uintptr_t>(lent.data) % (kVectorWidth * sizeof(Bf16)) == 0;
  if (!is_aligned || entry.cols() != lent.width || entry.rows() != share.size()) {
    refuse(
        "{} cannot be read in place: that needs an address that is a multiple of 16, and a vocabulary and a width "
        "that are multiples of {}",
        what, kVectorWidth);
  }
  if (lent.first_token < 0 || lent.first_token > share.begin || share.end - lent.first_token > lent.rows) {
    refuse("{} has {} rows from token {} on, but this rank needs tokens {} to {}", what, lent.rows, lent.first_token,
           share.begin, share.end - 1);
  }
  entry.borrowed = static_cast<const Bf16*>(lent.data) + int64_t{share.begin - lent.first_token} * lent.width;
}

void check_memory(const BorrowedRows& lent, const Device& device, const char* what) {
  if (lent.data == nullptr) return;
  if (lent.on_gpu != (device.kind() == DeviceKind::kCuda)) {
    refuse("{} is on {}, but the drafter's device is {}", what, lent.on_gpu ? "a GPU" : "the host",
           name_of(device.kind()));
  }
  if (lent.on_gpu) check_gpu_holds(device, lent.data, what);
}

constexpr const char* kEmbedding = "the borrowed embedding";
constexpr const char* kLmHead = "the borrowed LM head";

}  // namespace

void borrow_weights(ShardSpec& spec) {
  borrow(spec, "embed_tokens", spec.options.embedding, kEmbedding);
  // A reduced LM head is always the drafter's own.
  if (!spec.config.has_reduced_vocabulary()) borrow(spec, "lm_head", spec.options.lm_head, kLmHead);
}

void check_borrowed_memory(const DrafterOptions& options, const Device& device) {
  check_memory(options.embedding, device, kEmbedding);
  check_memory(options.lm_head, device, kLmHead);
}

}  // namespace dspark
