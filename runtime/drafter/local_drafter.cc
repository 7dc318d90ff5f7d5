#include "runtime/drafter/local_drafter.h"

#include <algorithm>

#include "kernels/caller_gpu.h"
#include "model/checkpoint/model_folder.h"
#include "runtime/drafter/host_rounds.h"
#include "runtime/drafter/request_checks.h"
#include "runtime/drafter/step_checks.h"

namespace dspark {
namespace {

/// Makes the drafter's GPU current for as long as it lives.
class OnDevice {
 public:
  explicit OnDevice(const DrafterEngine& engine) : callers_(engine.rank().device().kind()) {
    engine.rank().device().activate();
  }

 private:
  CallersGpu callers_;
};

}  // namespace

LocalDrafter::LocalDrafter(const DrafterSetup& setup, Communicator& world)
    : LocalDrafter(place_alone<DrafterSpec>(setup, world)) {}

LocalDrafter::LocalDrafter(const DrafterSetup& setup, std::unique_ptr<Communicator> world)
    : LocalDrafter(place_alone<DrafterSpec>(setup, *world), world->size() > 1) {
  own_world_ = std::move(world);
}

LocalDrafter::LocalDrafter(OpenedModel<DrafterSpec> model, bool lockstep)
    : engine_(DrafterEngine::start<DrafterEngine>(std::move(model))),
      info_(engine_->spec().info()),
      requests_(std::make_unique<RequestTable>(*engine_)),
      rounds_(std::make_unique<HostRounds>(*engine_, *requests_,
                                           Lockstep(lockstep ? &engine_->rank().world() : nullptr))) {}

LocalDrafter::~LocalDrafter() = default;

const DrafterConfig& LocalDrafter::config() const { return engine_->spec().config; }

const Platform& LocalDrafter::platform() const { return engine_->rank().platform(); }

int64_t LocalDrafter::cache_tokens() const { return engine_->cache_tokens(); }

MemoryUse LocalDrafter::memory() const { return engine_->memory(); }

std::optional<int> LocalDrafter::gpu() const { return engine_->rank().gpu(); }

bool LocalDrafter::can_reserve_for(uint64_t tenant, int tokens) const { return requests_->can_reserve(tenant, tokens); }

std::vector<CacheLayerSpec> LocalDrafter::cache_layers() const { return engine_->cache().layers(); }

void LocalDrafter::bind_cache(const CachePool& pool) {
  const OnDevice current(*engine_);
  engine_->rank().world().agree([&] {
    if (!requests_->empty()) refuse("the cache cannot be replaced while requests are open; close them first");
  });
  rounds_->flush();
  engine_->bind_cache(pool);
}

void LocalDrafter::reload(const std::filesystem::path& folder) {
  const OnDevice current(*engine_);
  rounds_->flush();
  engine_->reload(find_model(folder));
}

RequestId LocalDrafter::open_request(const RequestOptions& options) {
  // The rows that it cannot bring itself may be those that another request has just staged.
  if (options.first_position > 0 && !options.page_keys.empty()) {
    const OnDevice current(*engine_);
    rounds_->flush();
  }
  return requests_->open(options);
}

int LocalDrafter::reserve_request(RequestId request, int tokens) {
  OpenRequest& open = requests_->at(request);
  requests_->reserve(open, tokens);
  return open.room();
}

void LocalDrafter::extend_request(RequestId request, const Taps& taps) {
  check_taps(taps, request_length(request), info_);
  const OnDevice current(*engine_);
  rounds_->extend(request, taps);
}

void LocalDrafter::close_request(RequestId request) noexcept { requests_->close(request); }

int LocalDrafter::request_length(RequestId request) const { return requests_->at(request).length; }

void LocalDrafter::confirm_request(RequestId request, int length) {
  OpenRequest& open = requests_->at(request);
  const int most = !open.has_stepped ? open.length : std::min(open.room(), info_.max_positions - 1);
  if (length < 0 || length > most)
    refuse("request {} cannot have stored {} positions, but at most {}", request, length, most);
  const OnDevice current(*engine_);
  rounds_->flush();
  open.length = std::max(length, open.holding.skipped + open.holding.read_only);
  engine_->cache().pool().publish(open);
  open.is_confirmed = true;
}

void LocalDrafter::add_request_keys(RequestId request, std::span<const PageKey> keys) {
  OpenRequest& open = requests_->at(request);
  PagePool& pool = engine_->cache().pool();
  // Only the device knows how far a step has moved a window.
  if (open.has_stepped && pool.demand().windows.front() != kNoWindow) open.takes_keys = false;
  pool.add_keys(open, keys);
  if (!rounds_->is_waiting(request)) pool.publish(open);
}

void LocalDrafter::complete(DeviceStep& step, std::span<const RequestId> requests) {
  rounds_->flush();
  requests_->describe(requests, step);
  for (const RequestId id : requests) {
    OpenRequest* request = requests_->find(id);
    if (request == nullptr) continue;
    request->has_stepped = true;
    request->is_confirmed = false;
  }
}

void LocalDrafter::run_step(const Step& step, std::span<const RequestId> requests) {
  const OnDevice current(*engine_);
  Device& device = engine_->rank().device();
  const bool is_callers = engine_->cache().is_callers();
  DeviceStep checked = checked_step(step, info_, is_callers, device);
  if (is_callers) checked.tables = engine_->cache().tables(step.block_tables);
  if (!engine_->spec().options().samples()) checked.requests.temperatures = nullptr;
  const bool on_gpu = device.kind() == DeviceKind::kCuda;
  const bool is_captured = on_gpu && is_capturing(step.stream);
  if (is_captured && !is_callers) refuse("only a step on the caller's cache can be captured; call bind_cache first");

  engine_->rank().group().check();
  const auto work = [&] {
    if (!is_callers) complete(checked, requests);
    engine_->enqueue(checked, device, engine_->rank().group(), /*as_graph=*/!is_captured);
  };
  on_gpu ? enqueue_in_order_of(step.stream, device, work) : work();
}

std::vector<Draft> LocalDrafter::run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                           std::span<const Embeddings> embeddings) {
  const OnDevice current(*engine_);
  return rounds_->propose(requests, anchors, embeddings);
}

}  // namespace dspark
