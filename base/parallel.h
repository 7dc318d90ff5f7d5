#pragma once

#include <cstdint>

namespace dspark {

/// Calls `body`, which must not throw, for 0 .. count - 1 on up to `threads` threads.
template <class Body>
void parallel_for(int threads, int64_t count, const Body& body) {
  if (count == 1) {
    body(0);
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int64_t i = 0; i < count; ++i) body(i);
}

}  // namespace dspark
