#include "commands/bench/reduction_trial.h"

#include <algorithm>
#include <cmath>

#include "base/stable_hash.h"
#include "commands/bench/samples.h"

namespace dspark {
namespace {

constexpr FillNoise kNormWeight{.seed = 1, .mean = 1, .deviation = 0.1F};
constexpr FillNoise kResidual{.seed = 2};
constexpr FillNoise partial_of(int rank) { return {.seed = random_bits(3, rank)}; }

void fill(Device& device, Matrix<Bf16> matrix, FillNoise noise) {
  noise.out = matrix;
  device.fill(noise);
}

double stored(const FillNoise& noise, int64_t index) { return to_float(to_bf16(noise.value(index))); }

}  // namespace

ReductionTrial::ReductionTrial(const std::vector<Member>& members, int ranks, ReductionLimits size, Communicator& world)
    : ranks_(ranks), size_(size), world_(world) {
  for (const Member& member : members) {
    Arena arena(member.device);
    const auto rows = [&] { return arena.matrix<Bf16>(size.rows, size.width); };
    const Matrix<Bf16> weight = arena.matrix<Bf16>(1, size.width);
    fill(member.device, weight, kNormWeight);
    const Matrix<Bf16> partial = rows();
    const Epilogue epilogue{.residual = rows(), .norm = {weight.data, size.width}, .out = rows()};
    // This loads the kernel now: loading may wait for an idle GPU, which ranks that wait for this one never leave.
    member.device.run(AddNorm{partial, epilogue});
    buffers_.push_back({member, std::move(arena), partial, epilogue});
  }
}

void ReductionTrial::RankBuffers::enqueue(bool fused) const {
  if (fused) {
    member.group.reduce(partial, epilogue);
  } else {
    member.group.sum(partial);
    member.device.run(AddNorm{partial, epilogue});
  }
}

void ReductionTrial::reset() {
  for (const RankBuffers& own : buffers_) {
    fill(own.member.device, own.partial, partial_of(own.member.rank));
    fill(own.member.device, own.epilogue.residual, kResidual);
  }
  wait();
}

void ReductionTrial::wait() {
  for (const RankBuffers& own : buffers_) own.member.group.wait();
}

void ReductionTrial::check(bool fused) {
  reset();
  for (const RankBuffers& own : buffers_) own.enqueue(fused);
  wait();

  std::vector<uint64_t> digests;
  std::vector<Bf16> out(static_cast<size_t>(size_.rows) * size_.width);
  for (const RankBuffers& own : buffers_) {
    own.member.device.copy<Bf16>({out.data(), size_.rows, size_.width}, own.epilogue.out);
    own.member.device.wait();
    if (digests.empty()) check_values(out, own.member.rank);
    digests.push_back(stable_hash(std::as_bytes(std::span(out))));
  }
  digests = world_.gather_all<uint64_t>(digests, Patience::kWhileAlive);
  if (std::ranges::count(digests, digests.front()) != std::ssize(digests)) {
    fail("a reduction of {} rows left different results on different ranks", size_.rows);
  }
}

void ReductionTrial::check_values(const std::vector<Bf16>& out, int rank) const {
  std::vector<double> total(size_.width);
  for (int64_t first = 0; first < std::ssize(out); first += size_.width) {
    double squares = 0;
    for (int col = 0; col < size_.width; ++col) {
      total[col] = stored(kResidual, first + col);
      for (int r = 0; r < ranks_; ++r) total[col] += stored(partial_of(r), first + col);
      squares += total[col] * total[col];
    }
    // NCCL rounds after each rank's term. A lost term would be off by about 1 / sqrt(ranks).
    const double tolerance = 0x1p-5 * std::sqrt(ranks_ + 1);
    for (int col = 0; col < size_.width; ++col) {
      const double expected = total[col] * stored(kNormWeight, col) / std::sqrt(squares / size_.width);
      const double actual = to_float(out[first + col]);
      if (!(std::abs(actual - expected) <= tolerance)) {
        fail("a reduction of {} rows gave rank {} the value {} where {} is right", size_.rows, rank, actual, expected);
      }
    }
  }
}

double ReductionTrial::time_us(bool fused, int repeats) {
  // Enough to hide the launch, and few enough that sums in place stay finite.
  const int chain = std::min(64, 120 / static_cast<int>(std::bit_width(static_cast<unsigned>(ranks_))));
  std::vector<Work> graphs;
  graphs.reserve(buffers_.size());
  for (const RankBuffers& own : buffers_) {
    graphs.push_back(own.member.device.capture_graph([&own, chain, fused] {
      for (int i = 0; i < chain; ++i) own.enqueue(fused);
    }));
  }
  const Samples times(world_, repeats, [&] {
    reset();
    world_.barrier();
    // The timed rank starts last, so that it waits for no other's launch.
    for (size_t i = 1; i < graphs.size(); ++i) graphs[i]();
    const double ms = buffers_.front().member.device.time(graphs.front());
    wait();
    return ms;
  });
  return 1e3 * times.median() / chain;
}

}  // namespace dspark
