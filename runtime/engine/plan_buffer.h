#pragma once

#include <algorithm>
#include <span>

#include "kernels/arena.h"
#include "model/layers/blocks.h"
#include "runtime/engine/page_table.h"

namespace dspark {

/// Where one of a plan's arrays lies.
template <class T>
struct PlanArray {
  int64_t offset = 0;
  int64_t count = 0;

  /// In whole units of the copy.
  int64_t end() const { return offset + round_up(count * int64_t{sizeof(T)}, 16); }
};

/// The arrays of Blocks. They end a plan, with the pages last, so that only those in use are copied.
struct BlockArrays {
  PlanArray<int32_t> lengths, page_starts, tokens, positions, slots;
  int tables = 1;

  PlanArray<int32_t> pages(int64_t count) const { return {slots.end(), count}; }
  /// Of the whole plan.
  int64_t bytes(int64_t page_count) const { return pages(page_count).end(); }
};

/// Places a plan's arrays one after another.
class PlanLayout {
 public:
  template <class T = int32_t>
  PlanArray<T> add(int64_t count) {
    const PlanArray<T> array{end_, count};
    end_ = array.end();
    return array;
  }

  BlockArrays end_with_blocks(int blocks, int rows, int tables = 1) {
    return {add(tables * blocks), add(tables * blocks + 1), add(rows), add(rows), add(tables * rows), tables};
  }

 private:
  int64_t end_ = 0;
};

/// The positions of a request that a block holds.
struct PlannedBlock {
  Range positions;
  /// Its rows among the pass's end here.
  int end_row = 0;
  const CachedSequence* sequence = nullptr;
};

/// Carries plans to the device. Where the arrays lie depends only on a plan's shape, and the copy reads its own size,
/// so a captured pass serves any plan of its shape. The device must be idle while a plan is written.
class PlanBuffer {
 public:
  /// With room for the largest plan.
  PlanBuffer(int64_t bytes, Device& device);

  /// Fills the host's side of an array with `padding`, and returns it to be written.
  template <class T>
  std::span<T> cleared(PlanArray<T> array, T padding = {}) {
    const std::span<T> values(reinterpret_cast<T*>(host_ + array.offset), array.count);
    std::ranges::fill(values, padding);
    return values;
  }

  /// Writes all but the tokens, and completes the plan. The arrays' further blocks are padding.
  void write_blocks(const BlockArrays& arrays, std::span<const PlannedBlock> blocks);

  /// Enqueues the copy of the whole plan to the device, and returns its blocks there.
  Blocks fetch(const BlockArrays& arrays) const;

  template <class T>
  T* on_device(PlanArray<T> array) const {
    return reinterpret_cast<T*>(device_copy_ + array.offset);
  }

 private:
  Device& device_;
  Arena host_arena_;
  Arena device_arena_;
  std::byte* host_;
  std::byte* device_copy_;
  int32_t* used_bytes_;
};

}  // namespace dspark
