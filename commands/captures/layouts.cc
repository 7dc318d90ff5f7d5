#include "commands/captures/layouts.h"

#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "commands/captures/deepspec_layout.h"
#include "commands/captures/vllm_layout.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPickles =
    "PyTorch's pickles, such as SpecForge writes, are not read, so save each again with safetensors.torch.save_file";

[[noreturn]] void refuse_layout(const fs::path& path, std::string_view finding) {
  refuse(
      "{} {}. Expected are a safetensors file per capture with hidden_states [tokens, taps, width] and token_ids "
      "[tokens], as vLLM and speculators write them, or DeepSpec's folder of manifest.json, samples.idx and shards",
      path.string(), finding);
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Any tool may leave a manifest.json, so only its keys count.
bool manifest_has(const fs::path& folder, std::string_view key, std::string_view other_key) {
  try {
    const JsonValue manifest = JsonValue::read(folder / DeepSpecLayout::kManifestFile);
    return manifest[key].present() && manifest[other_key].present();
  } catch (const InputError&) {
    return false;
  }
}

/// Refuses a lone file of another format. One that claims to be safetensors is left to that reader, which says more.
void check_format(const fs::path& path) {
  const MappedFile file(path);
  const std::string_view text = file.text();
  // torch.save writes a zip archive or, in its older format, a pickle that starts with a magic number.
  if (text.starts_with("PK\x03\x04") || text.starts_with("\x80\x02\x8A\x0A")) {
    refuse_layout(path, fmt::format("is not a capture; {}", kPickles));
  }
  const bool has_header = text.size() > sizeof(uint64_t) && text[sizeof(uint64_t)] == '{';
  if (!has_header && path.extension() != ".safetensors") refuse_layout(path, "is not a capture");
}

/// What a folder without captures was probably meant to be.
std::string diagnosis(const fs::path& folder) {
  if (is_there(folder / "hidden_states")) return ", but its folder hidden_states may";
  if (is_there(folder / "state.json")) return ", but a dataset, from which dspark-index writes replay.index";
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.extension() == ".ckpt" || file.stem().extension() == ".ckpt") return fmt::format("; {}", kPickles);
  }
  return "";
}

}  // namespace

std::unique_ptr<CaptureLayout> open_layout(const fs::path& path, const DrafterConfig& config) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) {
    if (path.filename() == DeepSpecLayout::kManifestFile || path.filename() == DeepSpecLayout::kIndexFile) {
      return open_layout(fs::absolute(path).parent_path(), config);
    }
    check_format(path);
  } else if (is_there(path / DeepSpecLayout::kIndexFile) || manifest_has(path, "version", "index_record_size")) {
    return std::make_unique<DeepSpecLayout>(path, config);
  } else if (manifest_has(path, "format_version", "target_layer_ids")) {
    refuse_layout(path, "holds NeMo Automodel's cache, which is not read");
  }
  auto files = std::make_unique<VllmLayout>(path, config);
  if (files->size() == 0) refuse_layout(path, "holds no captures" + diagnosis(path));
  return files;
}

}  // namespace dspark
