#include "kernels/phase.h"

#include <nvtx3/nvToolsExt.h>

namespace dspark {

void Phase::enter(const char* name) { nvtxRangePushA(name); }
void Phase::leave() { nvtxRangePop(); }

}  // namespace dspark
