#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/drafter_config.h"
#include "runtime/captures/capture.h"

namespace dspark {

/// One safetensors file per capture, with `hidden_states` and `token_ids`, as vLLM and speculators write them.
class VllmLayout final : public CaptureLayout {
 public:
  /// `path` is one capture, or a folder in which hidden files and all but *.safetensors are passed over.
  VllmLayout(const std::filesystem::path& path, DrafterConfig config);

  const std::vector<std::string>& names() const override { return names_; }
  Capture open(size_t index) const override;

 private:
  DrafterConfig config_;
  std::filesystem::path folder_;
  std::string extension_ = ".safetensors";
  std::vector<std::string> names_;
};

}  // namespace dspark
