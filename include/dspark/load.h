#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "dspark/drafter.h"

namespace dspark {

/// Rows of the caller's [vocabulary, hidden] matrix, which hold at least this rank's tokens. Dense bf16 on the
/// drafter's device, 16-byte aligned and with sizes that are multiples of 8, is read in place for as long as the
/// drafter lives. Anything else is copied while it loads.
struct BorrowedRows {
  const void* data = nullptr;
  int rows = 0;
  int width = 0;
  int first_token = 0;
  bool on_gpu = false;
  FloatType type = FloatType::kBf16;
  /// Values from one row to the next. 0: `width`.
  int64_t row_stride = 0;
};

struct LoadOptions {
  /// The target's checkpoint, for an embedding or an LM head that is neither borrowed nor in the drafter's own.
  std::filesystem::path target;
  /// The `drafter` and `runtime` keys of an experiment file, and `taps`, without their sections: {"weights", "fp8"}.
  std::map<std::string, std::string> settings;
  BorrowedRows embedding;
  BorrowedRows lm_head;
};

/// Loads the checkpoint in `folder` into this process alone. It does not start MPI; dspark/ranks.h and dspark/mpi.h are
/// for several ranks. Without the setting `gpu`, it takes the calling thread's current GPU, if that has one.
std::unique_ptr<Drafter> load(const std::filesystem::path& folder, const LoadOptions& options = {});

}  // namespace dspark
