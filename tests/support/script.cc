#include "tests/support/script.h"

#include <fmt/ranges.h>

#include <random>

#include "base/stable_hash.h"

namespace dspark::test {

void run_script(Drafter& drafter, uint64_t seed, int rounds, std::ostream& out) {
  constexpr int kRoundsPerRequest = 20;
  const DrafterInfo& info = drafter.info();
  const auto taps = static_cast<int>(info.tap_layers.size());
  std::mt19937_64 random(seed);
  const auto extend = [&](Request& request, int most_rows) {
    const auto rows = static_cast<int>(1 + random() % most_rows);
    std::vector<float> values(static_cast<size_t>(rows) * taps * info.tap_width);
    for (float& value : values) value = static_cast<float>(random() % 2001) / 500 - 2;
    request.extend(
        {.data = values.data(), .type = FloatType::kF32, .rows = rows, .taps = taps, .width = info.tap_width});
  };

  for (int round = 0; round < rounds;) {
    Request request = drafter.open({.temperature = static_cast<float>(random() % 2), .seed = random()});
    extend(request, 100);
    for (const int end = std::min(round + kRoundsPerRequest, rounds); round < end; ++round) {
      const auto anchor = static_cast<int32_t>(random() % info.vocabulary);
      const Draft draft = drafter.propose(std::array{&std::as_const(request)}, std::array{anchor}).at(0);
      const uint64_t probabilities = stable_hash(std::as_bytes(std::span(draft.probabilities)));
      out << fmt::format("{} {} {:x}", draft.tokens, draft.confidence, probabilities) << '\n' << std::flush;
      extend(request, info.tokens + 1);
    }
  }
}

}  // namespace dspark::test
