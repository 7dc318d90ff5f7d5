#include "model/checkpoint/checkpoint.h"

#include <set>

#include "base/error.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  check_model_folder(folder);
  if (!is_missing(folder / kSingleFile)) {
    files_.try_emplace(kSingleFile, folder / kSingleFile);
  } else if (!is_missing(folder / kIndexFile)) {
    index_.emplace(folder / kIndexFile);
  } else {
    refuse(
        "{}: has no safetensors; {}. If the model is in shards, {} instead, and dspark will name the shards that it "
        "needs",
        folder.string(), download_advice(folder, kSingleFile), download_advice(folder, kIndexFile));
  }
}

std::vector<std::string> Checkpoint::names() const {
  if (index_) return index_->names();
  std::vector<std::string> names;
  for (const auto& [name, tensor] : files_.at(kSingleFile).tensors()) names.push_back(name);
  return names;
}

bool Checkpoint::contains(const std::string& name) const {
  return index_ ? index_->shard_of(name) != nullptr : files_.at(kSingleFile).contains(name);
}

void Checkpoint::refuse_many_missing_shards(const std::vector<std::string_view>& names) const {
  if (!index_) return;
  std::set<std::string_view> shards;
  for (const std::string_view name : names) {
    if (const std::string* shard = index_->shard_of(name)) shards.insert(*shard);
  }
  std::erase_if(shards, [&](std::string_view shard) { return !is_missing(folder_ / shard); });
  if (shards.size() > 1) {
    refuse("{}: {} and at least {} more of the shards that this run needs are missing; {}", folder_.string(),
           *shards.begin(), shards.size() - 1, download_advice(folder_, ""));
  }
}

const StoredTensor& Checkpoint::tensor(const std::string& name) { return shard_of(name).tensor(name); }

const QuantizationConfig& Checkpoint::quantization() {
  if (!quantization_) quantization_ = read_quantization_config(config());
  return *quantization_;
}

const SafetensorsFile& Checkpoint::shard_of(const std::string& name) {
  if (!index_) return files_.at(kSingleFile);
  const std::string* shard = index_->shard_of(name);
  if (shard == nullptr) refuse("{}: there is no tensor {}", (folder_ / kIndexFile).string(), name);
  if (!files_.contains(*shard) && is_missing(folder_ / *shard)) {
    refuse("{}: {} is in {}, which is missing; {}", folder_.string(), name, *shard, download_advice(folder_, *shard));
  }
  return files_.try_emplace(*shard, folder_ / *shard).first->second;
}

}  // namespace dspark
