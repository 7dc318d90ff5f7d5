#pragma once

#include <span>

#include "base/stable_hash.h"
#include "collectives/communicator.h"
#include "dspark/taps.h"

namespace dspark {

/// For ranks that each have a caller of their own. Before a pass, they compare a hash of the calls so far, and all
/// throw a RunError if it differs: the pass would sum different requests. When a request closes is left out, since a
/// garbage collector may decide that, and no pass depends on it.
class Lockstep {
 public:
  /// With no world, it compares nothing.
  explicit Lockstep(Communicator* world) : world_(world) {}

  void note(const auto&... values) {
    if (world_ != nullptr) (calls_.add(std::as_bytes(std::span(&values, 1))), ...);
  }
  /// A few values of the first and last row. Those on a GPU cannot be read without waiting, so only their sizes count.
  void note_rows(const Taps& taps);
  void compare();

 private:
  Communicator* world_;
  StableHash calls_;
};

}  // namespace dspark
