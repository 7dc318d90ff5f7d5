#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_lines.h"
#include "model/drafter_config.h"
#include "runtime/captures/capture.h"
#include "runtime/experiment.h"

namespace dspark {

/// The captures of a replay, joined with their index. For each it keeps a name and the place of its index line.
class CaptureSet {
 public:
  /// Refuses an index line that matches no capture, or the same one as another.
  CaptureSet(const ReplayOptions& options, const DrafterConfig& config);

  size_t size() const { return layout_->names().size(); }
  std::optional<size_t> find(const std::string& name) const;

  /// Its `scored` runs come from its index line, else its own mask, else `replay.prompt_tokens`. With none of them,
  /// it is refused.
  Capture open(size_t index);

 private:
  void read_index();
  void apply_index_line(const JsonValue& line, Capture& capture) const;

  DrafterConfig config_;
  std::optional<int> prompt_tokens_;
  std::unique_ptr<CaptureLayout> layout_;
  std::optional<JsonLines> index_;
  std::vector<std::optional<JsonLines::Place>> index_places_;
};

}  // namespace dspark
