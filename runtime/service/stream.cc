#include "runtime/service/stream.h"

#include <utility>

namespace dspark {
namespace {

bool is_pending(ucs_status_ptr_t transfer) {
  return UCS_PTR_IS_PTR(transfer) && ucp_request_check_status(transfer) == UCS_INPROGRESS;
}

/// Leaves the outcome in the transfer's place.
ucs_status_t release(ucs_status_ptr_t& transfer) {
  if (UCS_PTR_IS_PTR(transfer)) {
    const ucs_status_t outcome = ucp_request_check_status(transfer);
    ucp_request_free(std::exchange(transfer, UCS_STATUS_PTR(outcome == UCS_INPROGRESS ? UCS_ERR_CANCELED : outcome)));
  }
  return UCS_PTR_STATUS(transfer);
}

}  // namespace

Stream::Stream(Worker worker, const Address& server) : worker_(std::move(worker)) {
  open({.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = {server.data(), server.size()}});
  // UCX starts on TCP and may move to shared memory, where it fails a send that it had prepared for TCP. So the first
  // send waits for this.
  const ucp_request_param_t plain{};
  if (status_ == UCS_OK) sending_ = ucp_ep_flush_nbx(endpoint_, &plain);
}

Stream::Stream(Worker worker, ucp_conn_request_h client) : worker_(std::move(worker)) {
  open({.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = client});
}

void Stream::open(ucp_ep_params_t params) {
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler = {[](void* self, ucp_ep_h, ucs_status_t why) { static_cast<Stream*>(self)->status_ = why; },
                        this};
  status_ = ucp_ep_create(worker_.handle(), &params, &endpoint_);
}

bool Stream::send(std::span<const std::byte> bytes, const Deadline& deadline) {
  if (!finish_sending(deadline) || status_ != UCS_OK) return false;
  const ucp_request_param_t plain{};
  sending_ = ucp_stream_send_nbx(endpoint_, bytes.data(), bytes.size(), &plain);
  return finish_sending(deadline);
}

bool Stream::finish_sending(const Deadline& deadline) {
  worker_.await([&] { return !is_pending(sending_) || status_ != UCS_OK; }, deadline);
  if (is_pending(sending_)) return false;
  const ucs_status_t outcome = release(sending_);
  if (status_ == UCS_OK) status_ = outcome;
  return outcome == UCS_OK;
}

// The receive is posted before UCX makes progress. When the peer goes, UCX drops what nobody had asked for, which would
// be its last words.
std::span<const std::byte> Stream::receive(const Deadline& deadline) {
  if (std::exchange(is_inbox_taken_, false)) {
    const ucp_request_param_t plain{};
    receiving_ = status_ != UCS_OK ? UCS_STATUS_PTR(status_)
                                   : ucp_stream_recv_nbx(endpoint_, inbox_.data(), inbox_.size(), &received_, &plain);
  }
  if (is_pending(receiving_)) ucp_worker_progress(worker_.handle());
  worker_.await([&] { return !is_pending(receiving_) || status_ != UCS_OK; }, deadline);
  if (is_pending(receiving_)) return {};
  if (UCS_PTR_IS_PTR(receiving_)) ucp_stream_recv_request_test(receiving_, &received_);
  const ucs_status_t outcome = release(receiving_);
  if (status_ == UCS_OK) status_ = outcome;
  is_inbox_taken_ = outcome == UCS_OK;
  return std::span(inbox_).first(is_inbox_taken_ ? received_ : 0);
}

void Stream::linger(const Deadline& deadline) {
  while (!deadline.has_passed() && !receive(deadline).empty()) {
  }
}

// By force: an orderly close would wait for the peer. It cancels the pending transfers.
void Stream::close() {
  if (endpoint_ == nullptr) return;
  const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  ucs_status_ptr_t closing = ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &force);
  worker_.await([&] { return !is_pending(closing) && !is_pending(sending_) && !is_pending(receiving_); }, {Seconds{1}});
  for (ucs_status_ptr_t* transfer : {&closing, &sending_, &receiving_}) release(*transfer);
  if (status_ == UCS_OK) status_ = UCS_ERR_NOT_CONNECTED;
}

}  // namespace dspark
