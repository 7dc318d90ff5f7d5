#pragma once

#include <atomic>
#include <memory>

#include "runtime/service/address.h"
#include "runtime/service/metrics.h"

namespace dspark {

/// Answers /metrics and /health over HTTP, on a thread of its own.
class Monitor {
 public:
  /// Refuses an address that it cannot listen on. The metrics must outlive it.
  Monitor(const Address& address, const ServiceMetrics& metrics);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  int port() const;
  /// A literal, which /health gives with status 503. Null: the server is healthy.
  void set_trouble(const char* trouble) { trouble_ = trouble; }

 private:
  struct Http;

  void accept();

  const ServiceMetrics& metrics_;
  std::atomic<const char*> trouble_ = "loading";
  std::unique_ptr<Http> http_;
};

}  // namespace dspark
