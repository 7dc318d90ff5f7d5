#include "collectives/communicator.h"

#include <algorithm>

namespace dspark {

void Communicator::gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all, Patience patience) {
  std::vector<std::span<std::byte>> from(size_);
  for (int r = 0; r < size_; ++r) from[r] = all.subspan(r * mine.size(), mine.size());
  exchange(std::vector(size_, mine), from, patience);
}

std::vector<std::string> Communicator::gather_text(const std::string& mine, Patience patience) {
  const std::vector<size_t> lengths = gather_value(mine.size(), patience);
  std::vector<std::string> texts(size_);
  std::vector<std::span<std::byte>> from(size_);
  for (int r = 0; r < size_; ++r) {
    texts[r].resize(lengths[r]);
    from[r] = std::as_writable_bytes(std::span(texts[r]));
  }
  exchange(std::vector(size_, std::as_bytes(std::span(mine))), from, Patience::kTimeout);
  return texts;
}

void Communicator::agree(const std::function<void()>& step) {
  std::string refusal;
  try {
    step();
  } catch (const AgreedInputError&) {
    throw;
  } catch (const InputError& error) {
    refusal = error.what();
  }
  const std::vector<std::string> refusals = gather_text(refusal, Patience::kWhileAlive);
  for (int r = 0; r < size_; ++r) {
    if (!refusals[r].empty()) throw AgreedInputError(r == 0 ? refusals[r] : fmt::format("rank {}: {}", r, refusals[r]));
  }
}

void SoloCommunicator::exchange(std::span<const std::span<const std::byte>> to,
                                std::span<const std::span<std::byte>> from, Patience /*patience*/) {
  std::ranges::copy(to[0], from[0].begin());
}

}  // namespace dspark
