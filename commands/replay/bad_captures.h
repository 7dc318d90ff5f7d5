#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "commands/experiment/result_json.h"

namespace dspark {

/// What becomes of a capture that cannot be replayed: a refusal or, with `replay.skip_bad`, a count.
class BadCaptures {
 public:
  explicit BadCaptures(bool skip = false) : skip_(skip) {}

  /// Refuses, unless bad captures are skipped. `cause` says where the capture is, and what is wrong with it.
  void add(std::string name, std::string_view cause);
  /// Refuses if none of these `captures` is good, for then the fault is likely to lie elsewhere.
  void check_some_remain(size_t captures) const;

  int64_t count() const { return count_; }
  /// `skipped`, and the `name` and `cause` of the first few as `skipped_captures`.
  ResultJson summary() const;

 private:
  struct Entry {
    std::string name;
    std::string cause;
  };

  bool skip_;
  int64_t count_ = 0;
  std::vector<Entry> first_;
};

}  // namespace dspark
