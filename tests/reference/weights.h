#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tests/reference/config.h"
#include "tests/reference/matrix.h"
#include "tests/reference/precision.h"

namespace dspark::reference {

/// A drafter's tensors, with those that it takes from its target, in a precision. Modules have the K3 drafter's names.
class Weights {
 public:
  Weights(const Config& config, const std::filesystem::path& drafter, const std::filesystem::path& target,
          const Precision& precision);

  const Precision& precision() const { return precision_; }
  const Matrix& operator[](const std::string& module) const { return tensors_.at(module + ".weight"); }
  /// The target's token for a row of the LM head.
  int32_t token_of(int draft_id) const { return draft_id + (d2t_.empty() ? 0 : static_cast<int32_t>(d2t_[draft_id])); }

  Matrix norm(Matrix x, const std::string& module) const;
  /// A GEMM that reads a norm's output, and one that reads anything else. Neither adds the module's bias.
  Matrix project_normed(const Matrix& x, const std::string& module) const;
  Matrix project(const Matrix& x, const std::string& module) const;
  /// Adds the module's bias to each row, if it has one.
  Matrix biased(Matrix x, const std::string& module) const;

 private:
  void read_drafter(const std::filesystem::path& folder);
  void read_target(const std::filesystem::path& folder);
  /// Gives each head of MLA's `kv_b_proj` a `w_uk` and a `w_uv`.
  void add_absorbed_heads(const Config& config);

  Precision precision_;
  double epsilon_;
  std::map<std::string, Matrix> tensors_;
  std::vector<int64_t> d2t_;
};

}  // namespace dspark::reference
