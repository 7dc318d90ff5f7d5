#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace dspark {

class JsonValue;

/// The nearest of the `candidates` that `word` could be a slip of the fingers for. A wrong guess misleads, so there is
/// none for a word that is merely the least different.
std::optional<std::string_view> near_miss(std::string_view word, const std::vector<std::string_view>& candidates);

/// For a JSON object that may hold keys of the user's own. Refuses one that is nearly a `known` key which it lacks.
void refuse_misspelt_keys(const JsonValue& object, const std::vector<std::string_view>& known);

}  // namespace dspark
