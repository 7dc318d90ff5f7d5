#include "base/progress.h"

#include "base/log.h"

namespace dspark {

void Progress::advance(int64_t amount) {
  constexpr Seconds kReportEvery{3};
  done_ += amount;
  if (done_ <= 0 || done_ >= total_ || since_report_.elapsed() < kReportEvery) return;
  const double fraction = static_cast<double>(done_) / static_cast<double>(total_);
  const Seconds left = since_start_.elapsed() * (1 - fraction) / fraction;
  logger()->info("{}: {:.0f}%, about {:.0f} s left", task_, 100 * fraction, left.count());
  since_report_ = {};
}

}  // namespace dspark
