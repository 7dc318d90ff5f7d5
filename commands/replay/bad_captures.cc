#include "commands/replay/bad_captures.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <utility>

#include "base/error.h"

namespace dspark {

void BadCaptures::add(std::string name, std::string_view cause) {
  constexpr size_t kMaxNamed = 100;
  if (!skip_) refuse("{} (replay.skip_bad: true goes on without bad captures)", cause);
  ++count_;
  if (first_.size() == kMaxNamed) return;
  spdlog::info("skipping {}", cause);
  first_.push_back({std::move(name), std::string(cause)});
}

void BadCaptures::check_some_remain(size_t captures) const {
  if (std::cmp_equal(count_, captures)) refuse("every capture is bad; the first: {}", first_.front().cause);
}

ResultJson BadCaptures::summary() const {
  ResultJson named = ResultJson::array();
  for (const Entry& entry : first_) named.push_back({{"name", entry.name}, {"cause", entry.cause}});
  return {{"skipped", count_}, {"skipped_captures", named}};
}

}  // namespace dspark
