#include "runtime/lead.h"

#include <cstring>
#include <vector>

namespace dspark {
namespace {

/// What rank 0 announces before each call. The arrays that it counts follow in a second message.
struct Call {
  enum class Kind : uint8_t { kOpen, kExtend, kPropose, kDismiss };

  Kind kind = Kind::kDismiss;
  /// Requests closed since the last call: closing runs in destructors, which must not wait for other ranks.
  int closed = 0;
  int batch = 0;
  RequestId request = 0;
  RequestOptions options;
  Taps taps;
};

/// Carries a call from rank 0 to the others. Both ends run the same code.
struct Message {
  Call call;
  std::vector<RequestId> closed;
  std::vector<RequestId> requests;
  std::vector<int32_t> anchors;
  std::vector<std::byte> taps;

  void broadcast(Communicator& world) {
    world.broadcast(std::as_writable_bytes(std::span(&call, 1)),
                    world.rank() == 0 ? Patience::kTimeout : Patience::kWhileAlive);
    broadcast(world, closed, call.closed);
    broadcast(world, requests, call.batch);
    broadcast(world, anchors, call.batch);
    broadcast(world, taps, call.taps.rows * call.taps.stride() * size_of(call.taps.type));
    call.taps.data = taps.data();
  }

  template <class T>
  static void broadcast(Communicator& world, std::vector<T>& values, int64_t count) {
    values.resize(count);
    if (count > 0) world.broadcast(std::as_writable_bytes(std::span(values)), Patience::kTimeout);
  }
};

class Leader final : public Drafter {
 public:
  Leader(Drafter& shard, Communicator& world) : shard_(shard), world_(world) {}

  bool can_reserve(int tokens) const override { return shard_.can_reserve(tokens); }

  RequestId open_request(const RequestOptions& options) override {
    announce({.kind = Call::Kind::kOpen, .options = options});
    return shard_.open_request(options);
  }

  void extend_request(RequestId request, const Taps& taps) override {
    if (taps.on_device || !taps.is_well_formed()) refuse("taps must be a whole array in host memory");
    Taps dense = taps;
    dense.row_stride = 0;
    const int64_t row_bytes = dense.stride() * size_of(taps.type);
    message_.taps.resize(taps.rows * row_bytes);
    for (int row = 0; row < taps.rows; ++row) {
      std::memcpy(message_.taps.data() + row * row_bytes,
                  static_cast<const std::byte*>(taps.data) + row * taps.stride() * size_of(taps.type), row_bytes);
    }
    announce({.kind = Call::Kind::kExtend, .request = request, .taps = dense});
    shard_.extend_request(request, message_.call.taps);
  }

  std::vector<Draft> propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors) override {
    if (anchors.size() != requests.size()) return shard_.propose_for(requests, anchors);  // which refuses
    message_.requests.assign(requests.begin(), requests.end());
    message_.anchors.assign(anchors.begin(), anchors.end());
    announce({.kind = Call::Kind::kPropose, .batch = static_cast<int>(requests.size())});
    return shard_.propose_for(requests, anchors);
  }

  void close_request(RequestId request) noexcept override {
    message_.closed.push_back(request);
    shard_.close_request(request);
  }

  void dismiss() { announce({.kind = Call::Kind::kDismiss}); }

 private:
  void announce(const Call& call) {
    message_.call = call;
    message_.call.closed = static_cast<int>(message_.closed.size());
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
        case Call::Kind::kExtend:
          shard.extend_request(call.request, call.taps);
          break;
        case Call::Kind::kPropose:
          shard.propose_for(message.requests, message.anchors);
          break;
        case Call::Kind::kDismiss:
          return;
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): rank 0 got the same refusal, and deals with it
    }
  }
}

void drive(Drafter& shard, Communicator& world, const std::function<void(Drafter&)>& driver) {
  Leader leader(shard, world);
  try {
    driver(leader);
  } catch (const InputError&) {
    leader.dismiss();
    throw;
  }
  leader.dismiss();
}

}  // namespace

void lead(Drafter& shard, Communicator& world, const std::function<void(Drafter&)>& driver) {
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
