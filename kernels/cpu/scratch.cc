#include "kernels/cpu/scratch.h"

#include <cstring>
#include <utility>

namespace dspark::cpu {

std::vector<std::vector<ScratchBlock::CacheLine>>& ScratchBlock::idle_blocks() {
  thread_local std::vector<std::vector<CacheLine>> blocks;
  return blocks;
}

ScratchBlock::ScratchBlock(size_t bytes) {
  if (auto& idle = idle_blocks(); !idle.empty()) {
    lines_ = std::move(idle.back());
    idle.pop_back();
  }
  if (const size_t lines = bytes / sizeof(CacheLine) + 1; lines > lines_.size()) lines_.resize(lines);
  std::memset(lines_.data(), 0, bytes);
}

ScratchBlock::~ScratchBlock() { idle_blocks().push_back(std::move(lines_)); }

}  // namespace dspark::cpu
