#pragma once

#include <omp.h>

#include <cstdint>

namespace dspark {

/// Calls `body`, which must not throw, for 0 .. count - 1 on up to `threads` threads.
template <class Body>
void parallel_for(int threads, int64_t count, const Body& body) {
#pragma omp parallel num_threads(count > 1 ? threads : 1)
  {
    omp_set_num_threads(1);  // for this region only: BLAS calls in `body` must not fan out again
#pragma omp for schedule(static)
    for (int64_t i = 0; i < count; ++i) body(i);
  }
}

}  // namespace dspark
