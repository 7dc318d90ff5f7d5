#include "tests/support/devices.h"

#include <cstdlib>
#include <string_view>

#include "collectives/gpu_groups.h"
#include "kernels/devices.h"

namespace dspark::test {

void need_gpu() {
  allow_stream_ranks();  // a later test in this process may need it
  const GpuSurvey survey = survey_gpus();
  if (!survey.gpus.empty()) return;
  const char* required = std::getenv("DSPARK_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1") FAIL() << "DSPARK_REQUIRE_GPU=1: " << survey.why_none;
  GTEST_SKIP() << "no GPU: " << survey.why_none;
}

}  // namespace dspark::test
