#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>

namespace dspark::test {

/// Calls `check` with the CPU's kernels held to each instruction set that this CPU has.
void for_each_instruction_set(const auto& check) {
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    SCOPED_TRACE(hwy::TargetName(left & -left));
    // A file that was not built for the best of them takes the next.
    hwy::SetSupportedTargetsForTest(left);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace dspark::test
