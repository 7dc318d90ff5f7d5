#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/float_types.h"
#include "runtime/drafter/drafter_options.h"
#include "tests/reference/config.h"
#include "tests/support/files.h"
#include "tests/support/gqa_config.h"
#include "tests/support/safetensors_writer.h"

namespace dspark::test {

/// Values of mean 0 and this deviation that depend on `seed` alone.
std::vector<float> noise(std::string_view seed, int64_t count, float deviation);

struct TinyTensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
  FloatType type = FloatType::kBf16;

  void scale(float factor);
};

/// A small random drafter, with its target's LM head and embedding, for a test to change before it saves them.
/// Each tensor is seeded by its name, so two models differ only where their configs do.
struct TinyModel {
  /// An MLA drafter of Kimi K3. `changes` are members of config.json, as for `with_changes`.
  explicit TinyModel(std::string_view changes = "");
  /// A GQA drafter of a dense target, with the tensors that this trainer saves. `changes` are as for `gqa_config`.
  explicit TinyModel(Trainer trainer, std::string_view changes = "");

  reference::Config keys() const;
  /// A whole number of the config.
  int size(const char* key) const { return keys().size(key); }

  /// Makes the Markov head add exactly `bias[id]` to each logit, whatever came before.
  void set_bias(const std::vector<float>& bias);
  /// Leaves the Markov bias as the whole of each logit.
  void silence_lm_head();

  std::string config;
  std::map<std::string, TinyTensor> drafter;
  /// Empty unless the vocabulary is reduced.
  std::vector<int64_t> d2t;
  std::string target_config;
  std::map<std::string, TinyTensor> target;
  int drafter_shards = 1;
};

/// As a checkpoint stores them.
TensorMap encoded(const std::map<std::string, TinyTensor>& weights);

/// A model's drafter and target folders, in the published layout.
class SavedModel {
 public:
  explicit SavedModel(const TinyModel& model);

  std::filesystem::path drafter() const { return folder_ / "drafter"; }
  std::filesystem::path target() const { return folder_ / "target"; }
  /// For a small drafter whose drafts carry their logits.
  DrafterSetup setup(DeviceKind device) const;

 private:
  ScratchFolder folder_;
};

}  // namespace dspark::test
