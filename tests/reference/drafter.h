#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "tests/reference/matrix.h"
#include "tests/reference/precision.h"
#include "tests/reference/rope.h"

namespace dspark::reference {

struct Draft {
  std::vector<int32_t> tokens;
  std::vector<double> confidence;
  Matrix logits;
  Matrix hidden;
};

/// The drafter in float64, as its trainer computes it: keys and values expanded for each head, and no cache. It shares
/// only the file readers with the GEMM, and knows only the published names of keys and tensors. In any
/// other precision, attention is absorbed, since that decides what is quantised.
class Drafter {
 public:
  Drafter(const std::filesystem::path& drafter, const std::filesystem::path& target, const Precision& precision = {});

  /// Drafts `count` tokens after `taps`, which has a row for each position. They are greedy, unless `chosen` gives
  /// them: following another drafter's choices keeps one near tie from changing every later logit.
  Draft draft(const Matrix& taps, int32_t anchor, int count, std::span<const int32_t> chosen = {}) const;

  /// The final hidden states of any block of tokens, at any positions.
  Matrix run_block(const Matrix& taps, std::span<const int32_t> tokens, std::span<const int> positions) const;

 private:
  /// One head's, in its two parts.
  struct Query {
    Matrix plain;
    Matrix rotated;
  };

  bool causal() const { return config_["is_causal"].boolean_or(config_["dflash_config"]["causal"].boolean_or(false)); }
  int size(const char* key) const { return static_cast<int>(config_[key].integer(0)); }
  const Matrix& weight(const std::string& name) const { return tensors_.at(name + ".weight"); }
  Matrix norm(Matrix x, const std::string& gain) const;
  /// A GEMM that reads a norm's output, and one that reads anything else.
  Matrix project_normed(const Matrix& x, const std::string& name) const;
  Matrix project(const Matrix& x, const std::string& name) const;

  void quantise_weights();
  Matrix project_context(const Matrix& taps) const;
  Matrix attention(const std::string& name, const Matrix& context, const Matrix& block,
                   std::span<const int> block_positions) const;
  /// The heads' outputs, side by side.
  Matrix expanded_heads(const std::string& name, const std::vector<Query>& queries, const Matrix& latents,
                        const Matrix& shared_key) const;
  Matrix absorbed_heads(const std::string& name, const std::vector<Query>& queries, const Matrix& latents,
                        const Matrix& shared_key) const;
  Matrix project_heads(const std::string& name, const Matrix& heads) const;
  Matrix mlp(const std::string& name, const Matrix& x) const;
  double confidence(const Matrix& hidden, int32_t previous) const;

  JsonValue config_;
  Precision precision_;
  Rope rotate_;
  std::map<std::string, Matrix> tensors_;
};

}  // namespace dspark::reference
