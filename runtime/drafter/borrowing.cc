#include "runtime/drafter/borrowing.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/caller_gpu.h"
#include "runtime/drafter/packed_taps.h"
#include "runtime/drafter/tap_stage.h"

namespace dspark {
namespace {

/// Calls `visit(entry, lent, what)` for each weight that the caller lends.
template <class MaybeConstSpec, class Visit>
void for_each_loan(MaybeConstSpec& spec, const Visit& visit) {
  const auto offer = [&](std::string_view name, const BorrowedRows& lent, const char* what) {
    if (lent.data != nullptr) visit(*std::ranges::find(spec.weights, name, &WeightSpec::name), lent, what);
  };
  offer("embed_tokens", spec.options().embedding, "the borrowed embedding");
  // A reduced LM head is always the drafter's own.
  if (!spec.config.has_reduced_vocabulary()) offer("lm_head", spec.options().lm_head, "the borrowed LM head");
}

Taps rows_of(const BorrowedRows& lent, Range tokens) {
  const Taps all{lent.data, lent.type, lent.rows, 1, lent.width, lent.row_stride, lent.on_gpu};
  return row_range(all, tokens.moved(-lent.first_token));
}

void check_memory(const BorrowedRows& lent, const Device& device, const char* what) {
  if (device.kind() == DeviceKind::kCpu) {
    if (lent.on_gpu) refuse("{} is on a GPU, but the drafter's device is the CPU; copy it to the host", what);
  } else if (lent.on_gpu) {
    check_gpu_holds(device, lent.data, what);
  } else if (gpu_holding(lent.data)) {
    refuse("{} is in a device's memory, but on_gpu is false", what);
  }
}

}  // namespace

void mark_lent_weights(DrafterSpec& spec) {
  for_each_loan(spec, [&](WeightSpec& entry, const BorrowedRows& lent, const char* what) {
    if (entry.format != WeightFormat::kBf16) {
      refuse("{} is not quantised, but drafter.weights is {}; leave it to be read from target.path", what,
             name_of(entry.format));
    }
    if (lent.width != spec.config.hidden) {
      refuse("{} has a width of {}, but hidden_size is {}", what, lent.width, spec.config.hidden);
    }
    if (lent.row_stride != 0 && lent.row_stride < lent.width) {
      refuse("{} has a row stride of {}, which is less than a row", what, lent.row_stride);
    }
    const Range share = spec.shape.vocabulary;
    if (lent.first_token < 0 || lent.first_token > share.begin || share.end - lent.first_token > lent.rows) {
      refuse("{} has {} rows from token {} on, but this rank needs tokens {} to {}", what, lent.rows, lent.first_token,
             share.begin, share.end - 1);
    }
    entry.lent = true;
  });
}

void borrow_where_possible(DrafterSpec& spec, const Device& device) {
  for_each_loan(spec, [&](WeightSpec& entry, const BorrowedRows& lent, const char* what) {
    check_memory(lent, device, what);
    const Taps rows = rows_of(lent, spec.shape.vocabulary);
    const bool is_there = lent.on_gpu == (device.kind() == DeviceKind::kCuda);
    const bool is_aligned = reinterpret_cast<uintptr_t>(rows.data) % (kVectorWidth * sizeof(Bf16)) == 0;
    const bool has_layout = rows.rows == entry.rows() && rows.width == entry.cols() && rows.stride() == rows.width;
    if (is_there && is_aligned && has_layout && rows.type == FloatType::kBf16) {
      entry.in_place = static_cast<const Bf16*>(rows.data);
    }
  });
}

void copy_lent_rows(const DrafterSpec& spec, const Weights& weights, Device& device, int threads) {
  // A stage pins as much host memory as it has rows.
  constexpr int kStageRows = 4096;
  for_each_loan(spec, [&](const WeightSpec& entry, const BorrowedRows& lent, const char* /*what*/) {
    if (entry.in_place != nullptr) return;
    const Taps rows = rows_of(lent, spec.shape.vocabulary);
    const Matrix<const Bf16> held = weights.matrix(entry.name);
    const Matrix<Bf16> copy{const_cast<Bf16*>(held.data), held.rows, held.cols};
    for (int first = 0; first < rows.rows; first += kStageRows) {
      const Range part{first, std::min(first + kStageRows, rows.rows)};
      TapStage stage(copy.row_range(part), device, threads);
      stage.put(rows, part, 0);
      device.wait();
    }
  });
}

}  // namespace dspark
