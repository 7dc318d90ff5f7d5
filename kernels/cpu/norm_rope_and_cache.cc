#include "kernels/ops/norm_rope_and_cache.h"

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/quants.h"
#include "kernels/cpu/rotor.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {

void CpuDevice::run(const NormRopeAndCache& op) {
  parallel_for(threads_, op.rows.count, [&](int row) {
    const Rotor rotor(op.rope, op.rows.positions[row]);
    const Scratch<float> values(op.cache.head_dim);
    for (int index = 0; index < op.heads_per_row(); ++index) {
      const NormRopeAndCache::Head head = op.head(row, index);
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = to_float(head.values[i]) + (head.bias != nullptr ? to_float(head.bias[i]) : 0);
      }
      if (head.norm.weight != nullptr) apply_norm(values, head.norm);
      if (head.part == KvRow::kKey) rotor.rotate(values);
      if (head.is_query) write_rounded(values, head.values);
      if (head.cached.start != nullptr) write_cached(values, head.cached, head.part, op.cache.format);
    }
  });
}

}  // namespace dspark::cpu
