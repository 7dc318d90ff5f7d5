#include "kernels/ops/rope_and_cache.h"

#include <algorithm>
#include <complex>
#include <numbers>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/quants.h"

namespace dspark::cpu {
namespace {

/// The rotation of one position.
class Rotor {
 public:
  Rotor(const Rope& rope, int position) : rope_(rope), factors_(rope.pairs) {
    for (int pair = 0; pair < rope.pairs; ++pair) {
      factors_[pair] = std::polar<double>(rope.amplitude, 2 * std::numbers::pi * rope.turns[pair] * position);
    }
  }

  void rotate(const Bf16* in, Bf16* out, int padded_width) const {
    if (rope_.turns == nullptr) {
      std::copy_n(in, padded_width, out);
      return;
    }
    for (int pair = 0; pair < rope_.pairs; ++pair) {
      const int first = rope_.first(pair);
      const int second = rope_.second(pair);
      const std::complex<float> turned = std::complex(to_float(in[first]), to_float(in[second])) * factors_[pair];
      out[first] = to_bf16(turned.real());
      out[second] = to_bf16(turned.imag());
    }
    std::fill(out + 2 * rope_.pairs, out + padded_width, Bf16{});
  }

 private:
  Rope rope_;
  std::vector<std::complex<float>> factors_;
};

}  // namespace

void CpuDevice::run(const RopeAndCache& op) {
  const Cache& cache = op.cache;
  parallel_for(threads_, op.rows.count, [&](int row) {
    const Rotor rotor(op.rope, op.rows.positions[row]);
    for (int head = 0; head < op.heads; ++head) {
      rotor.rotate(op.query(row, head), op.rotated_query(row, head), cache.rope_width);
    }
    const int slot = op.rows.slots[row];
    if (slot < 0) return;
    for (int layer = 0; layer < cache.layers; ++layer) {
      const Bf16* in = op.latents.row(row) + layer * cache.row_width();
      write_latent(in, cache, layer, slot);
      rotor.rotate(in + cache.latent_width, cache.row(layer, slot).key, cache.rope_width);
    }
  });
}

}  // namespace dspark::cpu
