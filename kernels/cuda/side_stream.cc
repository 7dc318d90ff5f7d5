#include "kernels/cuda/side_stream.h"

#include "kernels/cuda/common/api.h"

namespace dspark::cuda {

SideStream::SideStream(const Stream& main) : main_(main.handle), side_(main) {
  check(cudaStreamCreateWithFlags(&side_.handle, cudaStreamNonBlocking), "make a stream");
  owned_.reset(side_.handle);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  event_.reset(event);
}

const Stream& SideStream::fork() {
  order(main_, side_.handle);
  return side_;
}

void SideStream::join() { order(side_.handle, main_); }

// A wait is for the event as it was last recorded, so one event serves every residual norm.
void SideStream::order(cudaStream_t earlier, cudaStream_t later) {
  check(cudaEventRecord(event_.get(), earlier), "mark a place in a stream");
  check(cudaStreamWaitEvent(later, event_.get(), 0), "order two streams");
}

}  // namespace dspark::cuda
