#include "model/checkpoint/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/file_marks.h"
#include "base/json.h"
#include "base/json_events.h"

namespace dspark {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr auto kBitsPerValue = std::to_array<std::pair<std::string_view, int>>(
    {{"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6},     {"BOOL", 8},        {"U8", 8},      {"I8", 8},
     {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E8M0", 8}, {"U16", 16},
     {"I16", 16},    {"F16", 16},    {"BF16", 16},       {"U32", 32},        {"I32", 32},    {"F32", 32},
     {"U64", 64},    {"I64", 64},    {"F64", 64},        {"C64", 64}});

constexpr size_t kMaxDimensions = 16;

/// The JSON text that follows the file's first eight bytes, which hold its length.
std::string_view header_of(std::string_view file, const std::string& path) {
  refuse_lfs_pointer(file, path);
  uint64_t length = 0;
  if (file.size() < sizeof(length)) refuse("{}: cut off after {} bytes; fetch it again", path, file.size());
  std::memcpy(&length, file.data(), sizeof(length));
  if (length > kJsonTreeLimits.bytes) {
    refuse("{}: not a safetensors file that dspark reads: its header would take {} bytes, and the limit is {} MiB",
           path, length, kJsonTreeLimits.bytes >> 20);
  }
  if (length > file.size() - sizeof(length)) {
    refuse("{}: cut off after {} bytes, inside its header of {}; fetch it again", path, file.size(), length);
  }
  return file.substr(sizeof(length), length);
}

int64_t bits_of(const JsonValue& entry) {
  const JsonValue dtype = entry["dtype"];
  const auto* known = std::ranges::find(kBitsPerValue, dtype.text(), &std::pair<std::string_view, int>::first);
  if (known == kBitsPerValue.end()) dtype.reject("safetensors has no such type");
  int64_t bits = known->second;
  for (const int64_t extent : entry["shape"].integers(0)) {
    if (__builtin_mul_overflow(bits, extent, &bits)) entry["shape"].reject("no file can hold so many values");
  }
  return bits;
}

StoredTensor locate(const std::filesystem::path& path, const std::string& name, const JsonValue& entry,
                    std::span<const std::byte> data) {
  StoredTensor tensor{.file = path, .name = name, .dtype = entry["dtype"].text(), .shape = entry["shape"].integers(0)};
  if (tensor.shape.size() > kMaxDimensions) {
    entry["shape"].reject(fmt::format("may have at most {} dimensions", kMaxDimensions));
  }
  const std::vector<int64_t> offsets = entry["data_offsets"].integers(0);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) entry["data_offsets"].reject("must be a start and an end");
  const int64_t size = offsets[1] - offsets[0];
  if (const int64_t bits = bits_of(entry); bits % 8 != 0 || bits / 8 != size) {
    refuse("{}: {} has {} bytes, which does not fit {} of shape [{}]", path.string(), name, size, tensor.dtype,
           fmt::join(tensor.shape, ", "));
  }
  if (offsets[1] > std::ssize(data)) {
    refuse("{}: cut off {} bytes before the end of {}; fetch it again", path.string(), offsets[1] - std::ssize(data),
           name);
  }
  tensor.bytes = data.subspan(offsets[0], size);
  return tensor;
}

/// The format allows no byte to belong to two tensors, or to none.
void check_coverage(const SafetensorsFile& file, std::span<const std::byte> data) {
  std::vector<const StoredTensor*> by_offset;
  size_t covered = 0;
  for (const auto& [name, tensor] : file.tensors()) {
    if (!tensor.bytes.empty()) by_offset.push_back(&tensor);
    covered += tensor.bytes.size();
  }
  std::ranges::sort(by_offset, {}, [](const StoredTensor* tensor) { return tensor->bytes.data(); });
  for (size_t i = 1; i < by_offset.size(); ++i) {
    const StoredTensor& before = *by_offset[i - 1];
    if (by_offset[i]->bytes.data() < std::to_address(before.bytes.end())) {
      refuse("{}: {} and {} overlap, so the file is damaged", file.path().string(), before.name, by_offset[i]->name);
    }
  }
  if (covered != data.size()) {
    refuse("{}: {} bytes belong to no tensor, so the file is damaged", file.path().string(), data.size() - covered);
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : path_(path), file_(path) {
  const std::string_view text = header_of(file_.text(), path.string());
  const std::span<const std::byte> data = file_.bytes().subspan(sizeof(uint64_t) + text.size());
  const JsonValue header = JsonValue::parse(text, path.string());
  for (const std::string& name : header.keys()) {
    const JsonValue entry = header[name];
    if (name != "__metadata__") {
      tensors_.emplace(name, locate(path, name, entry, data));
    } else if (entry.present()) {
      for (const std::string& key : entry.keys()) metadata_.emplace(key, entry[key].text());
    }
  }
  check_coverage(*this, data);
}

const StoredTensor& SafetensorsFile::tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse("{}: there is no tensor {}", path_.string(), name);
  return found->second;
}

}  // namespace dspark
