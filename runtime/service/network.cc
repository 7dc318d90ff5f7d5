#include "runtime/service/network.h"

#include <poll.h>

#include <cstdlib>

#include "base/error.h"

namespace dspark {
namespace {

/// UCX 1.17 renamed it.
const char* tcp_segment_key() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  return major == 1 && minor < 17 ? "TX_SEG_SIZE" : "TCP_TX_SEG_SIZE";
}

}  // namespace

void check(ucs_status_t status, const char* action) {
  if (status != UCS_OK) fail("UCX cannot {}: {}", action, ucs_status_string(status));
}

Network::Network(const Address& address) {
  ucp_config_t* read = nullptr;
  check(ucp_config_read(nullptr, nullptr, &read), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucp_config_release);
  const auto set = [&](const char* key, const char* value) { check(ucp_config_modify(read, key, value), key); };
  // Without it, UCX passes over shared memory for a connection that must outlive its peer. A peer that dies while it
  // writes can jam the reader's queue for good, which is why each connection has a worker of its own.
  // UCX warns of the key where shared memory is off, so whoever chooses the transports sets it too.
  if (std::getenv("UCX_TLS") == nullptr) set("MM_ERROR_HANDLING", "y");
  // In the default segments of 8 KiB, a round's taps take three times as long over TCP. Every peer can receive 64.
  if (std::getenv("UCX_TCP_TX_SEG_SIZE") == nullptr) set(tcp_segment_key(), "64k");
  // A restarted server gets its port back at once.
  set("CM_REUSEADDR", "y");
  // Each worker listens on every network device that it may use.
  if (address.is_loopback()) set("NET_DEVICES", "lo");

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                            .features = UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP,
                            .mt_workers_shared = 1};
  ucp_context_h context = nullptr;
  check(ucp_init(&params, read, &context), "start");
  context_.reset(context);
}

Worker::Worker(const Network& network) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(network.handle(), &params, &worker), "make a worker");
  worker_.reset(worker);
  check(ucp_worker_get_efd(worker, &events_), "watch a worker");
}

bool Worker::await(const std::function<bool()>& done, const Deadline& deadline, Seconds polling) const {
  constexpr int kDeadlineCheckMs = 20;
  // Until the wait is over, or the worker has been quiet for long enough and will wake a sleeper.
  const auto spin = [&](Seconds longest) {
    const Polling turn;
    for (Stopwatch quiet; !done();) {
      if (deadline.has_passed()) return false;
      if (ucp_worker_progress(handle()) != 0) {
        quiet = {};
        longest = polling;
      } else if (quiet.elapsed() >= std::min(longest, turn.limit()) && ucp_worker_arm(handle()) == UCS_OK) {
        return false;
      } else {
        std::this_thread::yield();
      }
    }
    return true;
  };
  for (Seconds longest = polling; !spin(longest); longest = {}) {
    if (deadline.has_passed()) return false;
    pollfd events{.fd = events_, .events = POLLIN};
    poll(&events, 1, kDeadlineCheckMs);
  }
  return true;
}

}  // namespace dspark
