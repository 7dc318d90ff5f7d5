#include "collectives/host_group.h"

#include <algorithm>

namespace dspark {

void HostGroup::sum(Matrix<Bf16> partial) {
  const int ranks = world_.size();
  const auto piece = [&](int rank) {
    const Range range = even_part(partial.rows * partial.cols, rank, ranks);
    return std::span(partial.data + range.begin, range.size());
  };
  const size_t count = piece(world_.rank()).size();
  inbox_.resize(count * ranks);
  total_.resize(count);
  std::vector<std::span<const std::byte>> to(ranks);
  std::vector<std::span<std::byte>> from(ranks);

  for (int r = 0; r < ranks; ++r) {
    to[r] = std::as_bytes(piece(r));
    from[r] = std::as_writable_bytes(std::span(inbox_).subspan(r * count, count));
  }
  world_.exchange(to, from, Patience::kTimeout);

  for (size_t i = 0; i < count; ++i) {
    float total = to_float(inbox_[i]);
    for (int r = 1; r < ranks; ++r) total += to_float(inbox_[r * count + i]);
    total_[i] = to_bf16(total);
  }

  for (int r = 0; r < ranks; ++r) {
    to[r] = std::as_bytes(std::span(total_));
    from[r] = std::as_writable_bytes(piece(r));
  }
  world_.exchange(to, from, Patience::kTimeout);
}

void HostGroup::argmax(std::span<Candidate> candidates) {
  const std::vector<Candidate> all = world_.gather_all<Candidate>(candidates);
  for (size_t i = 0; i < all.size(); ++i) {
    Candidate& best = candidates[i % candidates.size()];
    best = std::max(best, all[i]);
  }
}

}  // namespace dspark
