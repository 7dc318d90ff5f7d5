#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/drafter/drafter_engine.h"

namespace dspark {

/// In a step's batch: one that stores and drafts nothing.
inline constexpr RequestId kNoRequest = -1;

struct OpenRequest : CachedSequence {
  /// 0: greedy.
  float temperature = 0;
  uint64_t seed = 0;
  /// After a step only the device knows its length, until the caller confirms it.
  bool has_stepped = false;
  bool is_confirmed = true;
};

/// The requests in a drafter's own cache. No id is used twice.
class RequestTable {
 public:
  /// The engine must outlive it.
  explicit RequestTable(DrafterEngine& engine);

  bool empty() const { return requests_.empty(); }
  bool can_reserve(uint64_t tenant, int tokens) const;
  RequestId open(const RequestOptions& options);
  /// The block's rows are included, so that a round never finds the cache full.
  void reserve(OpenRequest& request, int tokens);
  void close(RequestId id) noexcept;

  /// Null, or a refusal, for one that is not open.
  OpenRequest* find(RequestId id);
  OpenRequest& at(RequestId id);

  /// Enqueues what the device must know of these requests, and points the step at it. One that is not open is left out.
  void describe(std::span<const RequestId> ids, DeviceStep& step);

 private:
  int64_t footprint(int context, int skipped) const;
  [[noreturn]] void refuse_as_full(uint64_t tenant, int context, int64_t needed) const;

  const DrafterSpec& spec_;
  KvCache& cache_;
  std::map<RequestId, OpenRequest> requests_;
  RequestId next_id_ = 0;
  Mirror<float> temperatures_;
  Mirror<int64_t> seeds_;
  /// Kept between steps, which allocate nothing.
  std::vector<const CachedSequence*> batch_;
};

}  // namespace dspark
