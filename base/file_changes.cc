#include "base/file_changes.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/stable_hash.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

struct Mapping {
  uintptr_t start = 0;
  size_t bytes = 0;
  fs::path file;
  uint64_t stamp = 0;
  bool blanked = false;
};

/// No mapped byte is read under this lock, so a SIGBUS handler may take it.
std::mutex mappings_mutex;

/// By their starts, in descending order. It is never destroyed, since a static object may hold a MappedFile.
auto& mappings() {
  static auto* all = new std::map<const void*, Mapping, std::greater<>>;
  return *all;
}

Mapping* mapping_at(const void* address) {
  const auto found = mappings().lower_bound(address);
  if (found == mappings().end()) return nullptr;
  Mapping& mapping = found->second;
  return reinterpret_cast<uintptr_t>(address) - mapping.start < mapping.bytes ? &mapping : nullptr;
}

}  // namespace

void refuse_change(const std::string& input) {
  refuse("{} changed during the run; run again once nothing writes to it", input);
}

uint64_t file_stamp(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return 0;
  return stable_hash(fmt::format("{} {} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
}

void add_mapping(const void* start, size_t bytes, const fs::path& file, uint64_t stamp) {
  const std::scoped_lock lock(mappings_mutex);
  mappings()[start] = {reinterpret_cast<uintptr_t>(start), bytes, file, stamp};
}

void remove_mapping(const void* start) {
  const std::scoped_lock lock(mappings_mutex);
  mappings().erase(start);
}

void check_mapping(const void* address) {
  const std::scoped_lock lock(mappings_mutex);
  const Mapping* mapping = mapping_at(address);
  if (mapping == nullptr) return;
  if (file_stamp(mapping->file) != mapping->stamp) refuse_change(mapping->file.string());
  if (mapping->blanked) refuse("{}: a part of it could not be read; check its disk", mapping->file.string());
}

bool blank_mapping(const void* address) {
  const std::scoped_lock lock(mappings_mutex);
  Mapping* mapping = mapping_at(address);
  if (mapping == nullptr) return false;
  mapping->blanked = true;
  return mmap(reinterpret_cast<void*>(mapping->start), mapping->bytes, PROT_READ,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

}  // namespace dspark
