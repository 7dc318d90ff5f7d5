#include "model/weight_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "kernels/random.h"

namespace dspark {

WeightFiles::WeightFiles(const WeightTable& table, const std::filesystem::path& drafter, std::filesystem::path target)
    : drafter_(drafter), target_folder_(std::move(target)) {
  std::set<std::string> used;
  for (const Resident& resident : table) {
    for (const Slice& slice : resident.slices) {
      const StoredTensor& stored = find(slice.tensor);
      if (stored.shape != slice.stored_shape()) {
        refuse("{}: {} has shape [{}], but {} implies [{}]", stored.file.string(), stored.name,
               fmt::join(stored.shape, ", "), (drafter / "config.json").string(),
               fmt::join(slice.stored_shape(), ", "));
      }
      stored.float_type();
      found_[slice.tensor.name] = &stored;
      used.insert(stored.name);
    }
  }
  for (const std::string& name : drafter_.names()) {
    if (!used.contains(name)) {
      refuse("{}: holds {}, for which its config.json has no use; drafts would be wrong without it", drafter.string(),
             name);
    }
  }
}

const StoredTensor& WeightFiles::find(const TensorName& tensor) {
  if (drafter_.contains(tensor.name)) return drafter_.tensor(tensor.name);
  if (drafter_.contains(tensor.alias)) return drafter_.tensor(tensor.alias);
  const std::string folder = drafter_.folder().string();
  if (tensor.in_target.empty()) refuse("{}: {} is missing", folder, tensor.name);
  if (target_folder_.empty()) {
    refuse("{}: has no {}, so it needs the target's; set target.path", folder, tensor.name);
  }
  if (!target_) target_.emplace(target_folder_);
  for (const std::string& name : tensor.in_target) {
    if (target_->contains(name)) return target_->tensor(name);
  }
  refuse("{}: has neither {}, and the drafter has no {} of its own", target_folder_.string(),
         fmt::join(tensor.in_target, " nor "), tensor.name);
}

uint64_t WeightFiles::fingerprint() const {
  constexpr size_t kSampledBytes = 512;
  uint64_t hash = 0;
  for (const auto& [name, stored] : found_) {
    const size_t count = std::min(kSampledBytes, stored->bytes.size());
    for (const auto sample : {stored->bytes.first(count), stored->bytes.last(count)}) {
      for (const std::byte byte : sample) hash = random_bits(hash, std::to_integer<uint64_t>(byte));
    }
  }
  return hash;
}

}  // namespace dspark
