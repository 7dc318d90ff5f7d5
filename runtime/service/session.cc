#include "runtime/service/session.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace dspark {

Session::Session(Worker worker, const Listener::Knock& knock, const Terms& terms, Scheduler& scheduler)
    : name_(knock.from.text()),
      terms_(terms),
      channel_(terms.tls, std::move(worker), knock.request),
      client_(scheduler, name_),
      thread_([this] { run(); }) {}

void Session::run() {
  try {
    greet();
    converse();
  } catch (const InputError& fault) {
    terms_.metrics.count_refusal(dynamic_cast<const WrongKey*>(&fault) != nullptr ? "wrong_key" : "bad_message");
    logger()->warn("client {} is refused: {}", name_, fault.what());
    end(Head::Kind::kRefusal, fault);
  } catch (const std::exception& failure) {
    logger()->info("client {} left: {}", name_, failure.what());
    end(Head::Kind::kGoodbye, failure);
  }
  has_ended_ = true;
}

void Session::greet() {
  // Until it has proved the key, a client holds its place only briefly.
  const Deadline deadline{std::min(terms_.timeout, Seconds{10}), terms_.drain};
  channel_.handshake(deadline);
  has_joined_ = true;
  terms_.metrics.clients.Increment();
  encode(terms_.welcome, channel_.outgoing());
  channel_.send(Head::Kind::kWelcome, deadline);
  logger()->info("client {} joined", name_);
}

void Session::converse() {
  const Seconds idle_timeout{terms_.welcome.idle_timeout_s};
  while (true) {
    const std::stop_token& stop = client_.has_requests() ? terms_.stop : terms_.drain;
    if (stop.stop_requested()) fail("the server is shutting down");
    if (!channel_.hears({idle_timeout, stop}))
      fail("nothing came for serve.idle_timeout_s, {:g} s", idle_timeout.count());
    const auto step =
        channel_.receive(Head::Kind::kStep, terms_.welcome.max_message_bytes, {terms_.timeout, terms_.stop});
    for (const Result& result : client_.ask(parse_operations(step, kMaxOperations), terms_.stop))
      encode(result, channel_.outgoing());
    channel_.send(Head::Kind::kResults, {terms_.timeout, terms_.stop});
  }
}

void Session::end(Head::Kind kind, const std::exception& cause) {
  client_.leave(terms_.stop);
  if (has_joined_) terms_.metrics.clients.Decrement();
  channel_.end(kind, cause.what());
}

}  // namespace dspark
