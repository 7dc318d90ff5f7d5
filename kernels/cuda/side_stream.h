#pragma once

#include "kernels/cuda/common/api.h"
#include "kernels/cuda/common/stream.h"

namespace dspark::cuda {

/// A second stream that branches off a main one and rejoins it. In a recorded graph, that is a parallel branch.
///
/// A kernel after either residual norm may start early, as after any other: it then waits for all of its predecessors.
class SideStream {
 public:
  explicit SideStream(const Stream& main);

  /// Returns where to launch what follows the main stream's work so far.
  const Stream& fork();
  /// Makes the main stream's later work follow that.
  void join();

 private:
  void order(cudaStream_t earlier, cudaStream_t later);

  cudaStream_t main_;
  Handle<cudaStream_t, cudaStreamDestroy> owned_;
  Handle<cudaEvent_t, cudaEventDestroy> event_;
  Stream side_;
};

}  // namespace dspark::cuda
