#pragma once

#include <span>

#include "kernels/candidate.h"
#include "kernels/device.h"
#include "kernels/ops/add_norm.h"

namespace dspark {

/// The largest reduction that a group must be ready for.
struct ReductionLimits {
  int rows = 0;
  int width = 0;
};

/// The reductions between the ranks of a model, in the order of the device's stream. Every rank makes the same calls
/// and ends up with the same bits.
///
/// This class is the group of one rank. A transport overrides `sum` and `argmax`, and `reduce` if it can fuse.
class Group {
 public:
  explicit Group(Device& device) : device_(device) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  virtual ~Group() = default;

  /// Sums the ranks' dense `partial`s, rounds to bf16 and applies the epilogue. `partial` is left undefined.
  virtual void reduce(Matrix<Bf16> partial, const Epilogue& epilogue) {
    sum(partial);
    device_.run(AddNorm{.sum = partial, .epilogue = epilogue});
  }

  /// The plain all-reduce, in place.
  virtual void sum(Matrix<Bf16> /*partial*/) {}

  /// Replaces each candidate with the best that any rank holds at its index.
  virtual void argmax(std::span<Candidate> /*candidates*/) {}

  /// Waits for the device's stream, or for an event in it. Throws a RunError if a peer did not take part in time.
  void wait() {
    await([this] { device_.wait(); });
  }
  void wait(const Event& event) {
    await([&] { event.wait(); });
  }
  /// Throws what `wait` would about the work that has already run.
  void check() {
    await([] {});
  }

  /// What a transport does around any of these.
  virtual void await(const Work& wait) { wait(); }

 private:
  Device& device_;
};

}  // namespace dspark
