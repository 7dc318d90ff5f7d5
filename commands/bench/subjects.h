#pragma once

#include <memory>

#include "commands/bench/rounds.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/target/target.h"

namespace dspark {

/// Feeds a drafter noise from its own device, through `step`. `sampling` has the requests' temperature and seed.
std::unique_ptr<BenchSubject> bench_subject(LocalDrafter& drafter, const RequestOptions& sampling);
/// Feeds a target arbitrary tokens, through the calls that `generate` makes.
std::unique_ptr<BenchSubject> bench_subject(Target& target);

}  // namespace dspark
