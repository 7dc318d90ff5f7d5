#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "python/native/arrays.h"

namespace dspark::python {

/// A drafter that any of Python's threads may call, with the objects that it reads for as long as it lives.
struct SharedDrafter {
  /// The GIL goes first, so a thread that holds it never waits for the lock.
  auto with_lock(const auto& call) {
    const nanobind::gil_scoped_release release;
    const std::scoped_lock lock(mutex);
    return call();
  }

  std::vector<Array> borrowed;
  nanobind::object all_gather;
  std::vector<nanobind::ndarray<>> pool;
  std::unique_ptr<Drafter> drafter;
  std::mutex mutex;
};

struct SharedRequest {
  ~SharedRequest() { close(); }
  void close() {
    owner->with_lock([&] { request.close(); });
  }

  std::shared_ptr<SharedDrafter> owner;
  Request request;
};

/// Shared, so that no other thread can destroy one of them.
using SharedBatch = std::vector<std::shared_ptr<SharedRequest>>;

inline std::vector<const Request*> requests_of(const SharedBatch& batch) {
  std::vector<const Request*> requests;
  for (const auto& shared : batch) {
    if (!shared) throw nanobind::type_error("a request is None");
    requests.push_back(&shared->request);
  }
  return requests;
}

/// `step`, `cache_layers` and `bind_cache`.
void define_steps(nanobind::class_<SharedDrafter>& drafter);

}  // namespace dspark::python
