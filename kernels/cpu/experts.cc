#include "kernels/ops/experts.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/parallel.h"
#include "kernels/candidate.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/gate_function.h"

namespace dspark::cpu {
namespace {

/// Without the GEMM, so that ranks with different instruction sets make the same choice.
void choose(const Route& op, int row) {
  float* scores = op.scores.row(row);
  const Scratch<Candidate> ranking(op.router.rows);
  for (int expert = 0; expert < op.router.rows; ++expert) {
    scores[expert] = sigmoid(dot(op.router.row(expert), op.in.row(row), op.in.cols));
    ranking[expert] = make_candidate(scores[expert] + op.bias[expert], expert);
  }
  std::ranges::partial_sort(ranking, ranking.begin() + op.choices.cols, std::greater());
  const std::span<const Candidate> best = ranking.first(op.choices.cols);

  float sum = 0;
  for (const Candidate chosen : best) sum += scores[token_of(chosen)];
  std::ranges::transform(best, op.choices.row(row), [&](Candidate chosen) {
    return Choice{token_of(chosen), op.weight(scores[token_of(chosen)], sum), Choice::kElsewhere};
  });
}

/// Calls `visit` with each choice of one of this rank's experts, in the order of rows.
template <class Visit>
void for_each_own_choice(const Route& op, const Visit& visit) {
  for (int row = 0; row < op.rows.count; ++row) {
    for (Choice& choice : std::span(op.choices.row(row), op.choices.cols)) {
      if (op.rows.slots[row] >= 0 && op.experts.contains(choice.expert)) visit(choice);
    }
  }
}

}  // namespace

void CpuDevice::run(const Route& op) {
  parallel_for(threads_, op.rows.count, [&](int row) { choose(op, row); });

  const Scratch<int32_t> next(op.experts.size() + 1);
  for_each_own_choice(op, [&](const Choice& choice) { ++next[choice.expert - op.experts.begin + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::ranges::copy(next, op.starts);
  for_each_own_choice(op, [&](Choice& choice) { choice.place = next[choice.expert - op.experts.begin]++; });
}

void CpuDevice::run(const DispatchRows& op) {
  parallel_for(threads_, op.in.rows, [&](int row) {
    for (const Choice& choice : std::span(op.choices.row(row), op.choices.cols)) {
      if (choice.place != Choice::kElsewhere) std::copy_n(op.in.row(row), op.in.cols, op.out.row(choice.place));
    }
  });
}

void CpuDevice::run(const CombineExperts& op) {
  parallel_for(threads_, op.out.rows, [&](int row) {
    const Scratch<float> sum(op.out.cols);
    for (const Choice& choice : std::span(op.choices.row(row), op.choices.cols)) {
      if (choice.place == Choice::kElsewhere) continue;
      for (int i = 0; i < op.out.cols; ++i) sum[i] += choice.weight * to_float(op.expert_rows.row(choice.place)[i]);
    }
    write_rounded(sum, op.out.row(row));
  });
}

}  // namespace dspark::cpu
