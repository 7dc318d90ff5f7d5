#include "commands/replay/tally.h"

#include <fmt/core.h>

namespace dspark {

void Tally::add(const Capture& capture, const RoundTally& rounds) {
  all.add_request(rounds);
  if (!capture.group.empty()) groups[capture.group].add_request(rounds.total);
  fingerprint += capture.fingerprint();
}

std::string Tally::fingerprint_text() const { return fmt::format("{:016x}", fingerprint); }

}  // namespace dspark
