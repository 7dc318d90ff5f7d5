#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace dspark {

/// What a server counts. Any thread may use it.
class ServiceMetrics {
 public:
  prometheus::Registry registry;
  prometheus::Gauge& clients = gauge("dspark_clients", "Clients that have proved the key");
  prometheus::Gauge& requests = gauge("dspark_requests", "Open requests");
  prometheus::Gauge& cache_tokens = gauge("dspark_cache_tokens", "The size of the cache");
  prometheus::Gauge& free_cache_tokens = gauge("dspark_cache_free_tokens", "What no open request holds of it");
  prometheus::Counter& proposals =
      counters("dspark_proposals_total", "Requests drafted for, once in each round").Add({});
  prometheus::Counter& context_tokens = counters("dspark_context_tokens_total", "Rows of taps taken in").Add({});
  prometheus::Family<prometheus::Counter>& refusals = counters("dspark_refusals_total", "Refusals, by their cause");
  prometheus::Family<prometheus::Counter>& reloads = counters("dspark_reloads_total", "Reloads, by their outcome");
  prometheus::Histogram& round_seconds =
      prometheus::BuildHistogram()
          .Name("dspark_round_seconds")
          .Help("The time of a round")
          .Register(registry)
          .Add({}, prometheus::Histogram::BucketBoundaries{5e-4, 1e-3, 2e-3, 3e-3, 5e-3, 0.01, 0.02, 0.05, 0.2, 1});

  void count_refusal(const char* cause) { refusals.Add({{"cause", cause}}).Increment(); }

 private:
  prometheus::Gauge& gauge(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add({});
  }
  prometheus::Family<prometheus::Counter>& counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
};

}  // namespace dspark
