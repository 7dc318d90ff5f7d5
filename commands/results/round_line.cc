#include "commands/results/round_line.h"

#include <nlohmann/json.hpp>

#include <span>

#include "commands/results/top_logits.h"

namespace dspark {
namespace {

/// The row of a [tokens, width] matrix that belongs to one of the draft's tokens.
std::span<const float> row_of(std::span<const float> matrix, size_t token, const Draft& draft) {
  const size_t width = matrix.size() / draft.tokens.size();
  return matrix.subspan(token * width, width);
}

}  // namespace

std::string round_line(const std::string& request, int position, const Draft& draft, int accepted,
                       const ReplayOptions& options, std::optional<int> verified) {
  ResultJson line{{"request", request},
                  {"position", position},
                  {"drafts", draft.tokens},
                  {"confidence", as_printed(draft.confidence)},
                  {"accepted", accepted}};
  if (verified && *verified < std::ssize(draft.tokens)) line["verified"] = *verified;
  if (options.top_logits > 0) {
    std::vector<TopLogits> rows;
    rows.reserve(draft.tokens.size());
    for (size_t token = 0; token < draft.tokens.size(); ++token) {
      rows.emplace_back(row_of(draft.logits, token, draft), options.top_logits);
    }
    add_top_logits(rows, line);
  }
  if (options.final_hidden) {
    ResultJson& rows = line["final_hidden"] = ResultJson::array();
    for (size_t token = 0; token < draft.tokens.size(); ++token) {
      rows.push_back(as_printed(row_of(draft.hidden, token, draft)));
    }
  }
  return to_text(line) + '\n';
}

}  // namespace dspark
