#include "kernels/cpu/cpu_device.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/devices.h"
#include "kernels/ops/fill_quants.h"
#include "kernels/ops/overlap.h"

namespace dspark {
namespace cpu {
namespace {

class CpuEvent final : public Event {
 public:
  void record() override { time_ = Clock::now(); }
  void wait() const override {}
  Seconds since(const Event& earlier) const override { return time_ - dynamic_cast<const CpuEvent&>(earlier).time_; }

 private:
  Clock::time_point time_;
};

}  // namespace

CpuDevice::CpuDevice(int threads, bool batch_invariant) : threads_(threads), batch_invariant_(batch_invariant) {}

// Each operation has all the threads already.
void CpuDevice::run(const Overlap& op) {
  for (const Linear& gemm : op.aside) run(gemm);
  op.main();
}

Buffer CpuDevice::allocate(int64_t bytes, Memory /*memory*/) {
  constexpr int64_t kHugePage = 2 << 20;
  void* memory = nullptr;
  // A vector that straddles two cache lines would cost two loads.
  if (posix_memalign(&memory, bytes < kHugePage ? kCacheLine : kHugePage, bytes) != 0)
    fail("out of memory: cannot allocate {} bytes", bytes);
  // Dropped pages come back as zeros when they are first used, so an idle cache costs nothing. Under mlockall(),
  // none can be dropped.
  const int64_t whole = bytes / kHugePage * kHugePage;
  const int64_t dropped = madvise(memory, whole, MADV_DONTNEED) == 0 ? whole : 0;
  madvise(memory, dropped, MADV_HUGEPAGE);  // Weights then stream with fewer TLB misses.
  std::memset(static_cast<std::byte*>(memory) + dropped, 0, bytes - dropped);
  return {memory, std::free};
}

int64_t CpuDevice::free_bytes() const {
  std::ifstream meminfo("/proc/meminfo");
  int64_t kibibytes = 0;
  for (std::string word; meminfo >> word;) {
    if (word == "MemAvailable:" && meminfo >> kibibytes) return kibibytes * 1024;
  }
  fail("/proc/meminfo does not say how much memory is available");
}

void CpuDevice::copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes, int rows) {
  for (int row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * to_stride, static_cast<const char*>(from) + row * from_stride, bytes);
  }
}

void CpuDevice::patch(int32_t* words, std::span<const Patch> patches) {
  for (const auto [index, value] : patches) std::memcpy(words + index, &value, sizeof value);
}

void CpuDevice::fill(const FillNoise& op) {
  parallel_for(threads_, op.out.rows, [&](int64_t row) {
    for (int col = 0; col < op.out.cols; ++col) op.out.row(row)[col] = to_bf16(op.value(row * op.out.cols + col));
  });
}

void CpuDevice::fill_quants(const FillQuants& op) {
  parallel_for(threads_, op.out.rows, [&](int64_t row) {
    for (int col = 0; col < op.out.cols; ++col) op.out.row(row)[col] = op.word(row * op.out.cols + col);
  });
}

void CpuDevice::read_once(Matrix<const Bf16> matrix) {
  parallel_for(threads_, matrix.rows, [&](int64_t row) {
    [[maybe_unused]] const volatile uint32_t kept = digest({matrix.row(row), static_cast<size_t>(matrix.cols)});
  });
}

std::unique_ptr<Event> CpuDevice::make_event() { return std::make_unique<CpuEvent>(); }

}  // namespace cpu

std::unique_ptr<Device> make_cpu_device(int threads, bool batch_invariant) {
  return std::make_unique<cpu::CpuDevice>(threads, batch_invariant);
}

}  // namespace dspark
