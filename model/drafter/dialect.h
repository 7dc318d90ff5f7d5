#pragma once

#include <filesystem>
#include <string_view>

#include "base/json.h"

namespace dspark {

/// Whose code wrote a drafter's config.json. All but the first have Qwen3's layers.
enum class Dialect : uint8_t { kK3Mla, kSpeculators, kDeepSpec, kSpecForge, kDflash };

/// A drafter's config.json, which knows where its dialect keeps each kind of key.
class DrafterJson {
 public:
  /// Refuses other architectures, and any setting that would run without error and only draft badly.
  explicit DrafterJson(const std::filesystem::path& folder);

  Dialect dialect() const { return dialect_; }
  const JsonValue& top() const { return top_; }
  /// The section with the layers' sizes.
  const JsonValue& layers() const { return layers_; }
  /// A key about drafting. Exporters that began with DFlash keep those in a section of that name.
  JsonValue operator[](std::string_view key) const;

 private:
  void refuse_unimplemented() const;

  JsonValue top_;
  Dialect dialect_;
  JsonValue layers_;
};

}  // namespace dspark
