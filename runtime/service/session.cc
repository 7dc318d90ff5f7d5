#include "runtime/service/session.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace dspark {

Session::Session(Worker worker, const Listener::Request& connection, const SessionConfig& config,
                 BatchScheduler& scheduler)
    : name_(connection.from.text()),
      config_(config),
      channel_(config.tls, std::move(worker), connection.handle),
      client_(scheduler, name_),
      thread_([this] { run(); }) {}

void Session::run() {
  try {
    greet();
    converse();
  } catch (const InputError& fault) {
    config_.metrics.count_refusal(dynamic_cast<const WrongKey*>(&fault) != nullptr ? "wrong_key" : "bad_message");
    logger()->warn("client {} is refused: {}", name_, fault.what());
    end(Header::Kind::kRefusal, fault);
  } catch (const std::exception& failure) {
    logger()->info("client {} left: {}", name_, failure.what());
    end(Header::Kind::kGoodbye, failure);
  }
  has_ended_ = true;
}

void Session::greet() {
  // Until it has proved the key, a client holds its place only briefly.
  const Deadline deadline{std::min(config_.timeout, Seconds{10}), config_.drain};
  channel_.handshake(deadline);
  has_joined_ = true;
  config_.metrics.clients.Increment();
  encode(config_.welcome, channel_.outgoing());
  channel_.send(Header::Kind::kWelcome, deadline);
  logger()->info("client {} joined", name_);
}

void Session::converse() {
  const Seconds idle_timeout{config_.welcome.idle_timeout_s};
  while (true) {
    const std::stop_token& stop = client_.has_requests() ? config_.stop : config_.drain;
    if (stop.stop_requested()) fail("the server is shutting down");
    if (!channel_.hears({idle_timeout, stop}))
      fail("nothing came for serve.idle_timeout_s, {:g} s", idle_timeout.count());
    const auto step =
        channel_.receive(Header::Kind::kStep, config_.welcome.max_message_bytes, {config_.timeout, config_.stop});
    for (const Result& result : client_.ask(parse_operations(step, kMaxOperations), config_.stop))
      encode(result, channel_.outgoing());
    channel_.send(Header::Kind::kResults, {config_.timeout, config_.stop});
  }
}

void Session::end(Header::Kind kind, const std::exception& cause) {
  client_.leave(config_.stop);
  if (has_joined_) config_.metrics.clients.Decrement();
  channel_.end(kind, cause.what());
}

}  // namespace dspark
