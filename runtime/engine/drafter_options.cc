#include "runtime/engine/drafter_options.h"

#include "base/error.h"
#include "model/checkpoint/model_folder.h"
#include "model/drafter/drafter_shape.h"

namespace dspark {

int DrafterOptions::cache_pages() const {
  return static_cast<int>(
      ceil_div(std::clamp<int64_t>(cache_tokens.value_or(wanted_cache_tokens), 1, kMaxCacheTokens), kPageSize));
}

int64_t DrafterOptions::tokens_in_cache_pages() const { return int64_t{cache_pages()} * kPageSize; }

TapKind DrafterOptions::tap_kind(const DrafterConfig& config) const {
  if (const std::optional<TapKind> stated = taps ? taps : config.tap_kind) return *stated;
  if (std::holds_alternative<GqaShape>(config.attention) && !random_weights &&
      (config.drafts_for_k3 || read_model_config_if_any(target)["model_type"].text_or("") == "kimi_k3")) {
    refuse(
        "{}: no key says which of Kimi K3's two streams it was trained on, and the wrong one only lowers the "
        "acceptance; "
        "set target.taps (in the library, taps) to attn_res or prefix. RadixArk's drafter wants attn_res. RedHatAI's "
        "is "
        "unconfirmed, and vLLM gives it prefix",
        (path / "config.json").string());
  }
  return TapKind::kPrefix;
}

PageDemand DrafterOptions::page_demand(const DrafterConfig& config) const {
  return {ShardShape::cache_layout(config, window).windows(), block_rows(config)};
}

int64_t cache_footprint(int context, const DrafterOptions& options, const DrafterConfig& config) {
  return options.page_demand(config).footprint(context);
}

}  // namespace dspark
