#include "runtime/drafter/driver_rank.h"

#include <algorithm>
#include <vector>

#include "runtime/drafter/packed_taps.h"
#include "runtime/drafter/request_checks.h"

namespace dspark {
namespace {

/// What rank 0 announces before each call. The arrays that it counts follow in further messages.
struct Call {
  enum class Kind : uint8_t { kOpen, kReserve, kExtend, kPropose, kDismiss };

  Kind kind = Kind::kDismiss;
  /// Requests closed since the last call: closing runs in destructors, which must not wait for other ranks.
  int closed = 0;
  int batch = 0;
  /// A request's taps, or each request's embeddings.
  int arrays = 0;
  RequestId request = 0;
  /// kReserve reads only `reserve_tokens`.
  RequestOptions options;
};

/// Carries a call from rank 0 to the others. Both ends run the same code.
struct Message {
  Call call;
  std::vector<RequestId> closed;
  std::vector<RequestId> requests;
  std::vector<int32_t> anchors;
  std::vector<Taps> arrays;
  std::vector<std::vector<std::byte>> storage;

  void broadcast(Communicator& world) {
    world.broadcast(std::as_writable_bytes(std::span(&call, 1)),
                    world.rank() == 0 ? Patience::kTimeout : Patience::kWhileAlive);
    broadcast(world, closed, call.closed);
    broadcast(world, requests, call.batch);
    broadcast(world, anchors, call.batch);
    broadcast(world, arrays, call.arrays);
    if (storage.size() < arrays.size()) storage.resize(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].rows > 0) broadcast_values(world, arrays[i], storage[i]);
    }
  }

  /// Rank 0 sends dense rows from where they lie.
  static void broadcast_values(Communicator& world, Taps& array, std::vector<std::byte>& room) {
    const size_t bytes = packed_bytes(array);
    if (world.rank() != 0 || array.stride() != int64_t{array.taps} * array.width) {
      room.resize(bytes);
      if (world.rank() == 0) pack(array, room.data());
      array.data = room.data();
      array.row_stride = 0;
    }
    world.broadcast({static_cast<std::byte*>(const_cast<void*>(array.data)), bytes}, Patience::kTimeout);
  }

  template <class T>
  static void broadcast(Communicator& world, std::vector<T>& values, int64_t count) {
    values.resize(count);
    if (count > 0) world.broadcast(std::as_writable_bytes(std::span(values)), Patience::kTimeout);
  }
};

class DriverRank final : public Drafter {
 public:
  DriverRank(Drafter& shard, Communicator& world) : shard_(shard), world_(world) {}

  const DrafterInfo& info() const override { return shard_.info(); }
  bool can_reserve(int tokens) const override { return shard_.can_reserve(tokens); }

  RequestId open_request(const RequestOptions& options) override {
    announce({.kind = Call::Kind::kOpen, .options = options});
    return shard_.open_request(options);
  }

  int reserve_request(RequestId request, int tokens) override {
    announce({.kind = Call::Kind::kReserve, .request = request, .options = {.reserve_tokens = tokens}});
    return shard_.reserve_request(request, tokens);
  }

  void extend_request(RequestId request, const Taps& taps) override {
    check_taps(taps, 0, info());
    announce({.kind = Call::Kind::kExtend, .request = request}, {&taps, 1});
    shard_.extend_request(request, taps);
  }

  void close_request(RequestId request) noexcept override {
    message_.closed.push_back(request);
    shard_.close_request(request);
  }

  void dismiss() { announce({.kind = Call::Kind::kDismiss}); }

 private:
  std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                               std::span<const Embeddings> embeddings) override {
    message_.requests.assign(requests.begin(), requests.end());
    message_.anchors.assign(anchors.begin(), anchors.end());
    announce({.kind = Call::Kind::kPropose, .batch = static_cast<int>(requests.size())}, embeddings);
    return shard_.propose_for(requests, anchors, embeddings);
  }

  void announce(const Call& call, std::span<const Taps> arrays = {}) {
    if (std::ranges::any_of(arrays, &Taps::on_device)) refuse("what rank 0 shares must be in host memory");
    message_.call = call;
    message_.call.closed = static_cast<int>(message_.closed.size());
    message_.call.arrays = static_cast<int>(arrays.size());
    message_.arrays.assign(arrays.begin(), arrays.end());
    message_.broadcast(world_);
    message_.closed.clear();
  }

  Drafter& shard_;
  Communicator& world_;
  Message message_;
};

void follow(Drafter& shard, Communicator& world) {
  for (Message message;;) {
    message.broadcast(world);
    for (const RequestId request : message.closed) shard.close_request(request);
    const Call& call = message.call;
    try {
      switch (call.kind) {
        case Call::Kind::kOpen:
          shard.open_request(call.options);
          break;
        case Call::Kind::kReserve:
          shard.reserve_request(call.request, call.options.reserve_tokens);
          break;
        case Call::Kind::kExtend:
          shard.extend_request(call.request, message.arrays.front());
          break;
        case Call::Kind::kPropose:
          shard.propose_for(message.requests, message.anchors, message.arrays);
          break;
        case Call::Kind::kDismiss:
          return;
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): rank 0 got the same refusal, and deals with it
    }
  }
}

void drive(Drafter& shard, Communicator& world, const std::function<void(Drafter&)>& driver) {
  DriverRank driver_rank(shard, world);
  try {
    driver(driver_rank);
  } catch (const InputError&) {
    driver_rank.dismiss();
    throw;
  }
  driver_rank.dismiss();
}

}  // namespace

void run_on_driver_rank(Drafter& shard, Communicator& world, const std::function<void(Drafter&)>& driver) {
  world.agree([&] {
    if (world.size() == 1) {
      driver(shard);
    } else if (world.rank() == 0) {
      drive(shard, world, driver);
    } else {
      follow(shard, world);
    }
  });
}

}  // namespace dspark
