#include "runtime/drafter/request_table.h"

#include <algorithm>

#include "runtime/drafter/request_checks.h"

namespace dspark {

RequestTable::RequestTable(DrafterEngine& engine)
    : spec_(engine.spec()),
      cache_(engine.cache()),
      temperatures_(engine.rank().device(), spec_.step_requests()),
      seeds_(engine.rank().device(), spec_.step_requests()) {
  cache_.pool().set_client_share(spec_.options().client_share);
}

int64_t RequestTable::footprint(int context, int skipped) const {
  if (cache_.is_callers()) refuse("the cache is the caller's, so there are no requests; give `step` block tables");
  if (context < 0) refuse("cannot reserve {} tokens", context);
  const int64_t tokens = cache_.pool().demand().footprint(std::max(context - skipped, 0));
  if (tokens > cache_.pool().tokens()) {
    refuse(
        "a context of {} tokens and its block need {} cache tokens, but the whole cache holds {}; raise "
        "runtime.cache_tokens",
        context, tokens, cache_.pool().tokens());
  }
  if (tokens > cache_.pool().most_tokens()) {
    refuse(
        "a context of {} tokens and its block need {} cache tokens, but one client may hold {}; raise "
        "runtime.cache_tokens or serve.client_cache_share",
        context, tokens, cache_.pool().most_tokens());
  }
  return tokens;
}

void RequestTable::refuse_as_full(uint64_t tenant, int context, int64_t needed) const {
  throw CacheFull(fmt::format(
      "the cache is full: a context of {} tokens needs {} more, and {} of {} are free; close a request first", context,
      needed, cache_.pool().free_tokens(tenant), cache_.pool().tokens()));
}

bool RequestTable::can_reserve(uint64_t tenant, int tokens) const {
  return footprint(tokens, 0) <= cache_.pool().free_tokens(tenant);
}

RequestId RequestTable::open(const RequestOptions& options) {
  check_request_options(options, spec_.config.max_positions);
  const int64_t needed = footprint(options.reserve_tokens, options.first_position);
  std::optional<CachedSequence> sequence = cache_.pool().open(
      options.reserve_tokens, {options.page_keys, options.first_position, options.tenant, options.share_up_to});
  if (!sequence) refuse_as_full(options.tenant, options.reserve_tokens, needed);
  const bool samples = spec_.options().samples() && options.temperature >= kLeastTemperature;
  requests_.emplace(next_id_, OpenRequest{std::move(*sequence), samples ? options.temperature : 0, options.seed});
  return next_id_++;
}

void RequestTable::reserve(OpenRequest& request, int tokens) {
  if (tokens >= 0 && tokens <= request.room()) return;
  const int skipped = request.holding.skipped;
  const int64_t needed = footprint(tokens, skipped);
  if (!cache_.pool().grow(request, tokens))
    refuse_as_full(request.tenant, tokens, needed - footprint(request.room(), skipped));
}

void RequestTable::close(RequestId id) noexcept {
  if (auto node = requests_.extract(id)) cache_.pool().release(node.mapped());
}

OpenRequest* RequestTable::find(RequestId id) {
  const auto found = requests_.find(id);
  return found != requests_.end() ? &found->second : nullptr;
}

OpenRequest& RequestTable::at(RequestId id) {
  OpenRequest* request = find(id);
  if (request == nullptr) refuse("request {} is not open", id);
  return *request;
}

void RequestTable::describe(std::span<const RequestId> ids, DeviceStep& step) {
  batch_.clear();
  bool samples = false;
  for (int place = 0; place < std::ssize(ids); ++place) {
    const OpenRequest* request = find(ids[place]);
    batch_.push_back(request);
    if (request == nullptr || place >= step.batch) continue;
    samples |= request->temperature != 0;
    temperatures_.set(place, request->temperature);
    if (request->temperature != 0) seeds_.set(place, static_cast<int64_t>(request->seed));
  }
  cache_.map(batch_);
  temperatures_.send();
  seeds_.send();
  step.tables = cache_.tables();
  step.requests.temperatures = samples ? temperatures_.data() : nullptr;
  step.requests.seeds = seeds_.data();
}

}  // namespace dspark
