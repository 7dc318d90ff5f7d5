#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "commands/captures/capture.h"
#include "model/drafter/drafter_config.h"

namespace dspark {

/// One safetensors file per capture, with `hidden_states` and `token_ids`, as vLLM and speculators write them.
class VllmLayout final : public CaptureLayout {
 public:
  /// `path` is one capture, or a folder of *.safetensors in which all else is passed over. Only a folder can leave
  /// this empty.
  VllmLayout(const std::filesystem::path& path, DrafterConfig config);

  size_t size() const override { return starts_.size(); }
  std::string name(size_t index) const override { return std::string(name_at(starts_[index])); }
  std::optional<size_t> find(const std::string& name) const override;
  Capture open(size_t index) const override;

 private:
  void add(const std::filesystem::path& file);
  std::string_view name_at(size_t start) const { return &names_[start]; }

  DrafterConfig config_;
  std::filesystem::path folder_;
  std::string extension_ = ".safetensors";
  /// Each ended by a null character: a string apiece would take three times the memory.
  std::string names_;
  /// Where each name starts, in the order of the names.
  std::vector<size_t> starts_;
  /// The stems that are not UTF-8, by the names that stand for them.
  std::map<std::string, std::string> odd_stems_;
};

}  // namespace dspark
