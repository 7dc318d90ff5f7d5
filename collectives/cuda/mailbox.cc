#include "collectives/cuda/mailbox.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>

#include "collectives/cuda/peer_kernels.h"
#include "collectives/gpu_groups.h"

namespace dspark::cuda {

Mailbox::Mailbox(CudaDevice& device, int rank, std::vector<std::string> names, ReductionLimits limits, Seconds timeout,
                 int max_blocks)
    : arena_(device), host_arena_(device, Memory::kHost), names_(std::move(names)), timeout_(timeout) {
  peers_ = {.rank = rank,
            .ranks = static_cast<int>(names_.size()),
            .rows = std::min(limits.rows, kMostMailboxRows),
            .cells = limits.width / kVectorWidth,
            .late_rank = host_arena_.array<int32_t>(1),
            .timeout_ns = static_cast<uint64_t>(timeout.count() * 1e9),
            .max_blocks = max_blocks};
  *peers_.late_rank = kNobody;
  peers_.epochs = arena_.array<uint32_t>(peers_.rows);
  // CUDA packs small allocations into shared blocks, and exports whole blocks.
  constexpr int64_t kBlockBytes = 2 << 20;
  const int64_t bytes = round_up(mailbox_bytes(limits, peers_.ranks), kBlockBytes);
  peers_.mailboxes[rank] = arena_.array<uint4>(bytes / int64_t{sizeof(uint4)});
  load_peer_kernels();
  device.wait();  // it must be empty before any neighbour learns where it is
}

Mailbox::~Mailbox() {
  mappings_.clear();
  if (world_ == nullptr || std::uncaught_exceptions() > 0 || *peers_.late_rank != kNobody) return;
  // CUDA wants exported memory unmapped everywhere before it is freed.
  try {
    world_->gather_value(0);
  } catch (const RunError& error) {
    spdlog::warn("{}", error.what());
  }
}

std::string Mailbox::map(Communicator& world, const std::vector<int>& mates) {
  world_ = &world;
  cudaIpcMemHandle_t mine{};
  cudaError_t status = cudaIpcGetMemHandle(&mine, peers_.mailboxes[peers_.rank]);
  const std::vector<cudaIpcMemHandle_t> handles = world.gather_value(mine, Patience::kWhileAlive);
  for (int mate = 0; mate < peers_.ranks && status == cudaSuccess; ++mate) {
    if (mate == peers_.rank) continue;
    void* mapped = nullptr;
    status = cudaIpcOpenMemHandle(&mapped, handles[mates[mate]], cudaIpcMemLazyEnablePeerAccess);
    if (status == cudaSuccess) mappings_.emplace_back(mapped);
    peers_.mailboxes[mate] = static_cast<uint4*>(mapped);
  }

  std::string failure;
  if (status != cudaSuccess) {
    cudaGetLastError();
    failure =
        fmt::format("{} cannot map its neighbours' GPU memory ({})", names_[peers_.rank], cudaGetErrorString(status));
  }
  const std::vector<std::string> failures = world.gather_text(failure, Patience::kWhileAlive);
  const auto first = std::ranges::find_if_not(failures, &std::string::empty);
  return first == failures.end() ? "" : *first;
}

void Mailbox::check_attendance() const {
  const int32_t late = *peers_.late_rank;
  if (late != kNobody) {
    fail("{} did not reach a reduction within {:g} s; see that rank's log", names_[late], timeout_.count());
  }
}

}  // namespace dspark::cuda
