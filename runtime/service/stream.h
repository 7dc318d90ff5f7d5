#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/service/network.h"

namespace dspark {

/// A two-way stream of bytes over UCX. Bytes move only while its owner waits, so what it does not ask for stays with
/// the sender; UCX would buffer the whole of an active or tagged message first.
///
/// A send that returns false has left its transfer pending: keep its bytes until the stream is closed.
class Stream {
 public:
  Stream(Worker worker, const Address& server);
  Stream(Worker worker, ucp_conn_request_h client);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { close(); }

  [[nodiscard]] bool send(std::span<const std::byte> bytes, const Deadline& deadline);
  /// What has arrived, until the next call, or nothing if the peer has gone or is late. Even past the deadline, it
  /// looks once.
  std::span<const std::byte> receive(const Deadline& deadline);

  /// Discards what arrives, until the peer has gone or the deadline has passed.
  void linger(const Deadline& deadline);
  void close();

  /// UCS_OK, or why the peer has gone.
  ucs_status_t status() const { return status_; }

 private:
  void open(ucp_ep_params_t params);
  bool finish_sending(const Deadline& deadline);

  Worker worker_;
  ucp_ep_h endpoint_ = nullptr;
  ucs_status_t status_ = UCS_OK;
  ucs_status_ptr_t sending_ = nullptr;
  ucs_status_ptr_t receiving_ = nullptr;
  std::vector<std::byte> inbox_ = std::vector<std::byte>(64 << 10);
  size_t received_ = 0;
  bool is_inbox_taken_ = true;
};

}  // namespace dspark
