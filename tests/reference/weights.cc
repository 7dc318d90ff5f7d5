#include "tests/reference/weights.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "model/checkpoint/checkpoint.h"

namespace dspark::reference {

Weights::Weights(const Config& config, const std::filesystem::path& drafter, const std::filesystem::path& target,
                 const Precision& precision)
    : precision_(precision), epsilon_(config["rms_norm_eps"].number(0, 1)) {
  read_drafter(drafter);
  read_target(target);
  if (config.is_mla()) add_absorbed_heads(config);
  for (auto& [name, tensor] : tensors_) {
    const bool is_projection = name.find("_proj") != std::string::npos && name.ends_with(".weight");
    if (is_projection || name == "lm_head.weight") tensor = precision_.weight(tensor);
    if (name == "markov_head.markov_w2.weight") tensor = precision_.of_markov_head().weight(tensor);
  }
}

void Weights::read_drafter(const std::filesystem::path& folder) {
  const std::map<std::string, std::string> k3_names{{"fc.weight", "context_proj.weight"},
                                                    {"hidden_norm.weight", "context_norm.weight"},
                                                    {"norm.weight", "final_norm.weight"}};
  Checkpoint checkpoint(folder);
  for (const std::string& name : checkpoint.names()) {
    const StoredTensor& tensor = checkpoint.tensor(name);
    if (name == "d2t") {
      d2t_.resize(tensor.shape.at(0));
      std::memcpy(d2t_.data(), tensor.bytes.data(), tensor.bytes.size());
    } else if (name != "t2d") {
      tensors_.emplace(k3_names.contains(name) ? k3_names.at(name) : name, tensor);
    }
  }
}

void Weights::read_target(const std::filesystem::path& folder) {
  Checkpoint checkpoint(folder);
  const JsonValue config = JsonValue::read(folder / "config.json");
  const std::string prefix = config["model_type"].text() == "kimi_k3" ? "language_model." : "";
  const std::string embedding = prefix + "model.embed_tokens.weight";
  const std::string head = config["tie_word_embeddings"].boolean_or(false) ? embedding : prefix + "lm_head.weight";
  if (!tensors_.contains("embed_tokens.weight")) tensors_.emplace("embed_tokens.weight", checkpoint.tensor(embedding));
  if (!tensors_.contains("lm_head.weight")) tensors_.emplace("lm_head.weight", checkpoint.tensor(head));
}

void Weights::add_absorbed_heads(const Config& config) {
  const int dn = config.size("qk_nope_head_dim");
  const int dv = config.size("v_head_dim");
  for (int l = 0; l < config.size("num_hidden_layers"); ++l) {
    const std::string name = fmt::format("layers.{}.self_attn.", l);
    for (int h = 0; h < config.size("num_attention_heads"); ++h) {
      const Matrix head = (*this)[name + "kv_b_proj"].take_rows(h * (dn + dv), dn + dv);
      tensors_[fmt::format("{}w_uk.{}.weight", name, h)] = precision_.weight(head.take_rows(0, dn).transposed());
      tensors_[fmt::format("{}w_uv.{}.weight", name, h)] = precision_.weight(head.take_rows(dn, dv));
    }
  }
}

Matrix Weights::norm(Matrix x, const std::string& module) const {
  const std::span<const double> g = (*this)[module][0];
  for (int row = 0; row < x.rows(); ++row) {
    const double mean_square = std::inner_product(x[row].begin(), x[row].end(), x[row].begin(), 0.0) / x.columns();
    for (int i = 0; i < x.columns(); ++i) x[row][i] *= g[i] / std::sqrt(mean_square + epsilon_);
  }
  return x;
}

Matrix Weights::project_normed(const Matrix& x, const std::string& module) const {
  return precision_.stored(linear(precision_.normed_input(x), (*this)[module]));
}

Matrix Weights::project(const Matrix& x, const std::string& module) const {
  return precision_.stored(linear(precision_.input(x), (*this)[module]));
}

Matrix Weights::biased(Matrix x, const std::string& module) const {
  const auto bias = tensors_.find(module + ".bias");
  if (bias == tensors_.end()) return x;
  for (int row = 0; row < x.rows(); ++row) {
    for (int i = 0; i < x.columns(); ++i) x[row][i] += bias->second[0][i];
  }
  return x;
}

}  // namespace dspark::reference
