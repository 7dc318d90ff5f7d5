#pragma once

#include "dspark/drafter.h"
#include "kernels/device.h"
#include "runtime/engine/device_step.h"

namespace dspark {

/// Refuses all that the host can see to be wrong with a caller's step, and returns it without its page tables.
DeviceStep checked_step(const Step& step, const DrafterInfo& info, bool has_callers_cache, const Device& device);

}  // namespace dspark
