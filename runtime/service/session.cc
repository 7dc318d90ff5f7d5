#include "runtime/service/session.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "runtime/service/secret.h"

namespace dspark {

Session::Session(Worker worker, const Listener::Knock& knock, const Terms& terms, Scheduler& scheduler,
                 std::stop_token stop)
    : name_(knock.from.text()),
      terms_(terms),
      stop_(std::move(stop)),
      channel_(std::move(worker), knock.request),
      client_(scheduler),
      thread_([this] { run(); }) {}

void Session::run() {
  try {
    greet();
    converse();
  } catch (const InputError& fault) {
    end(Head::Kind::kRefusal, fault);
  } catch (const std::exception& failure) {
    end(Head::Kind::kGoodbye, failure);
  }
  has_ended_ = true;
}

void Session::greet() {
  // Until it has shown the secret, a client holds its place only briefly.
  const Deadline deadline{std::min(terms_.timeout, Seconds{10}), stop_};
  if (!matches_secret(channel_.receive(Head::Kind::kHello, kMaxSecretBytes, deadline), terms_.secret)) {
    refuse("the secret is missing or wrong; give the client a copy of serve.secret_file");
  }
  encode(terms_.welcome, channel_.outgoing());
  channel_.send(Head::Kind::kWelcome, deadline);
  logger()->info("client {} joined", name_);
}

void Session::converse() {
  while (channel_.hears({terms_.idle_timeout, stop_})) {
    const auto step = channel_.receive(Head::Kind::kStep, terms_.welcome.max_message_bytes, {terms_.timeout, stop_});
    for (const Result& result : client_.ask(parse_operations(step, kMaxOperations), stop_))
      encode(result, channel_.outgoing());
    channel_.send(Head::Kind::kResults, {terms_.timeout, stop_});
  }
  fail("the client was idle for serve.idle_timeout_s, {:g} s", terms_.idle_timeout.count());
}

void Session::end(Head::Kind kind, const std::exception& cause) {
  client_.leave(stop_);
  logger()->info("client {} left: {}", name_, cause.what());
  channel_.end(kind, cause.what());
}

}  // namespace dspark
