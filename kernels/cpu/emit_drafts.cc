#include "kernels/ops/emit_drafts.h"

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/serial_team.h"

namespace dspark::cpu {

void CpuDevice::run(const EmitDrafts& op) {
  for (int request = 0; request < op.requests; ++request) {
    for (int draft = 0; draft < op.drafts(); ++draft) {
      float dots = 0;
      if (op.weight != nullptr) {
        dots = dot(op.weight, op.hidden_of(request, draft), op.hidden.cols) +
               dot(op.weight + op.hidden.cols, op.previous_of(request, draft), op.embedding.cols);
      }
      op.write(SerialTeam{}, request, draft, dots);
    }
  }
}

}  // namespace dspark::cpu
