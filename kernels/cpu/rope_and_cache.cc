#include "kernels/ops/rope_and_cache.h"

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/quants.h"
#include "kernels/cpu/rotor.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

void rotate(const Rotor& rotor, const Bf16* in, Bf16* out, int width) {
  const Floats values({in, 1, width});
  rotor.rotate(values.row(0));
  write_rounded(values.row(0), out);
}

}  // namespace

void CpuDevice::run(const RopeAndCache& op) {
  const LatentCache& cache = op.cache;
  parallel_for(threads_, op.rows.count, [&](int row) {
    const Rotor rotor(op.rope, op.rows.positions[row]);
    for (int head = 0; head < op.heads; ++head) {
      rotate(rotor, op.query(row, head), op.rotated_query(row, head), cache.rope_width);
    }
    for (int layer = 0; layer < cache.layers; ++layer) {
      const CachedLayer home = cache.place(layer);
      const int slot = op.rows.slot(home.table, row);
      if (slot == kNoSlot) continue;
      const Bf16* in = op.latents.row(row) + layer * cache.row_width();
      const Floats latent({in, 1, cache.latent_width});
      if (op.norm.weight != nullptr) apply_norm(latent.row(0), op.norm_of(layer));
      write_latent(latent.row(0), cache, cache.row(slot, home));
      rotate(rotor, in + cache.latent_width, cache.row(slot, home).key, cache.rope_width);
    }
  });
}

}  // namespace dspark::cpu
