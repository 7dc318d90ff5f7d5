#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "commands/captures/capture.h"
#include "commands/captures/deepspec_index.h"
#include "model/drafter/drafter_config.h"

namespace dspark {

/// DeepSpec's target cache, version 2: a manifest, an index of records, and shards of bare tensors. A capture's name is
/// its sample id.
class DeepSpecLayout final : public CaptureLayout {
 public:
  static constexpr const char* kManifestFile = "manifest.json";
  static constexpr const char* kIndexFile = "samples.idx";

  /// Refuses a manifest that does not fit the drafter or the index. A bad record or shard is refused only by `open`.
  DeepSpecLayout(std::filesystem::path folder, DrafterConfig config);

  size_t size() const override { return samples_.size(); }
  std::string name(size_t index) const override { return std::to_string(samples_[index].id); }
  std::optional<size_t> find(const std::string& name) const override;
  Capture open(size_t index) const override;

 private:
  /// Returns the number of samples.
  size_t read_manifest();

  DrafterConfig config_;
  std::filesystem::path folder_;
  FloatType type_ = FloatType::kBf16;
  deepspec::TokenBytes token_bytes_{};
  std::vector<deepspec::Shard> shards_;
  std::vector<deepspec::Sample> samples_;
};

}  // namespace dspark
