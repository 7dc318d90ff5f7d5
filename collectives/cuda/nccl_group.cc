#include "collectives/cuda/nccl_group.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "kernels/cuda/check.h"

namespace dspark::cuda {
namespace {

void check(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  fail("NCCL failed to {}: {}; {} (NCCL_DEBUG=WARN says more)", action, ncclGetErrorString(result),
       ncclGetLastError(nullptr));
}

/// NCCL's start has no deadline, so it runs on a thread that can be left behind.
ncclComm_t join(int gpu, int size, ncclUniqueId id, int rank, Seconds timeout) {
  // Probing a large cluster's network takes a while even when all is well.
  constexpr Seconds kLeastPatience{120};
  std::packaged_task<ncclComm_t()> task([=] {
    cuda::check(cudaSetDevice(gpu), "select the GPU");
    ncclComm_t comm = nullptr;
    check(ncclCommInitRank(&comm, size, id, rank), "start");
    return comm;
  });
  std::future<ncclComm_t> joined = task.get_future();
  std::thread(std::move(task)).detach();
  const Seconds patience = std::max(timeout, kLeastPatience);
  if (joined.wait_for(patience) == std::future_status::timeout) {
    fail("NCCL did not start within {:g} s; check NCCL_SOCKET_IFNAME", patience.count());
  }
  return joined.get();
}

}  // namespace

NcclGroup::NcclGroup(CudaDevice& device, Communicator& world, const std::vector<int>& members, Seconds timeout)
    : Group(device), stream_(device.stream().handle) {
  ncclUniqueId id{};
  if (world.rank() == members.front()) check(ncclGetUniqueId(&id), "make an id");
  id = world.gather_value(id, Patience::kWhileAlive)[members.front()];
  const auto rank = static_cast<int>(std::ranges::find(members, world.rank()) - members.begin());
  comm_ = join(device.index(), static_cast<int>(members.size()), id, rank, timeout);
}

NcclGroup::~NcclGroup() {
  // An orderly end waits for the other ranks, which after an error may be gone.
  if (comm_ != nullptr) (std::uncaught_exceptions() > 0 ? ncclCommAbort : ncclCommDestroy)(comm_);
}

void NcclGroup::sum(Matrix<Bf16> partial) {
  const size_t count = static_cast<size_t>(partial.rows) * partial.cols;
  check(ncclAllReduce(partial.data, partial.data, count, ncclBfloat16, ncclSum, comm_, stream_), "sum");
}

void NcclGroup::argmax(std::span<Candidate> candidates) {
  check(ncclAllReduce(candidates.data(), candidates.data(), candidates.size(), ncclUint64, ncclMax, comm_, stream_),
        "take a maximum");
}

void NcclGroup::wait() {
  try {
    Group::wait();
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(comm_, &state), "report its state");
    check(state, "reach a peer");
  } catch (const RunError& error) {
    // Aborting ends NCCL's kernels at once, but returns only when every graph that holds them has been destroyed.
    if (comm_ != nullptr) std::thread(ncclCommAbort, std::exchange(comm_, nullptr)).detach();
    fail("a reduction over NCCL did not complete: {}", error.what());
  }
}

}  // namespace dspark::cuda
