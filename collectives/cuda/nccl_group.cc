#include "collectives/cuda/nccl_group.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "collectives/cuda/add_rows.h"
#include "collectives/gpu_groups.h"
#include "kernels/cuda/common/api.h"

namespace dspark::cuda {
namespace {

void check_nccl(ncclResult_t result, const char* action) {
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
    check_nccl(ncclCommInitRank(&comm, size, id, rank), "start");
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
    : Group(device), stream_(device.stream()), size_(static_cast<int>(members.size())), arena_(device) {
  if (device.batch_invariant()) gathered_ = arena_.array<Bf16>(kGatheredBytes / sizeof(Bf16));
  ncclUniqueId id{};
  if (world.rank() == members.front()) check_nccl(ncclGetUniqueId(&id), "make an id");
  id = world.gather_value(id, Patience::kWhileAlive)[members.front()];
  const auto rank = static_cast<int>(std::ranges::find(members, world.rank()) - members.begin());
  comm_ = join(device.index(), size_, id, rank, timeout);
}

NcclGroup::~NcclGroup() {
  // An orderly end waits for the other ranks, which after an error may be gone.
  if (comm_ != nullptr) (std::uncaught_exceptions() > 0 ? ncclCommAbort : ncclCommDestroy)(comm_);
}

void NcclGroup::sum(Matrix<Bf16> partial) {
  const size_t count = static_cast<size_t>(partial.rows) * partial.cols;
  if (gathered_ != nullptr) {
    sum_in_order({partial.data, count});
  } else {
    check_nccl(ncclAllReduce(partial.data, partial.data, count, ncclBfloat16, ncclSum, comm_, stream_.handle), "sum");
  }
}

void NcclGroup::sum_in_order(std::span<Bf16> partial) {
  const size_t most = kGatheredBytes / sizeof(Bf16) / size_ / kVectorWidth * kVectorWidth;
  for (size_t first = 0; first < partial.size(); first += most) {
    const size_t count = std::min(most, partial.size() - first);
    check_nccl(ncclAllGather(&partial[first], gathered_, count, ncclBfloat16, comm_, stream_.handle), "gather");
    add_rows(stream_, {gathered_, size_, static_cast<int>(count)}, &partial[first]);
  }
}

void NcclGroup::argmax(std::span<Candidate> candidates) {
  check_nccl(ncclAllReduce(candidates.data(), candidates.data(), candidates.size(), ncclUint64, ncclMax, comm_,
                           stream_.handle),
             "take a maximum");
}

void NcclGroup::await(const Work& wait) {
  try {
    wait();
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &state), "report its state");
    check_nccl(state, "reach a peer");
  } catch (const RunError& error) {
    // Aborting ends NCCL's kernels at once, but returns only when every graph that holds them has been destroyed.
    if (comm_ != nullptr) std::thread(ncclCommAbort, std::exchange(comm_, nullptr)).detach();
    fail("a reduction over NCCL did not complete: {}", error.what());
  }
}

}  // namespace dspark::cuda
