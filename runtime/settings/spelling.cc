#include "runtime/settings/spelling.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace dspark {
namespace {

/// Longer than any name.
constexpr size_t kMaxComparedBytes = 64;

/// Whatever the case of `from`.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from.substr(0, kMaxComparedBytes)) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replace = diagonal + (std::tolower(letter) == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replace, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

bool is_misspelling(std::string_view word, std::string_view of) {
  // Two edits turn a short word into many others.
  const size_t edits = of.size() > 5 ? 2 : 1;
  if (word.size() > of.size() + edits || of.size() > word.size() + edits) return false;
  return edit_distance(word, of) <= edits || std::ranges::is_permutation(word, of);
}

/// Judges only the words from the first that differs, so that a long section's name excuses no further edits.
bool is_near_miss(std::string_view word, std::string_view of) {
  const size_t same = std::ranges::mismatch(word, of).in1 - word.begin();
  const size_t start = word.substr(0, same).find_last_of("._") + 1;
  word.remove_prefix(start);
  of.remove_prefix(start);
  // The letter is all that tells top_k from top_p.
  return of.size() == 1 ? edit_distance(word, of) == 0 : is_misspelling(word, of);
}

}  // namespace

std::optional<std::string_view> near_miss(std::string_view word, const std::vector<std::string_view>& candidates) {
  std::vector<std::string_view> near = candidates;
  std::erase_if(near, [&](std::string_view candidate) { return !is_near_miss(word, candidate); });
  if (near.empty()) return std::nullopt;
  return std::ranges::min(near, {}, [&](std::string_view candidate) { return edit_distance(word, candidate); });
}

void refuse_misspelt_keys(const JsonValue& object, const std::vector<std::string_view>& known) {
  const std::vector<std::string> keys = object.keys();
  for (const std::string_view wanted : known) {
    if (std::ranges::binary_search(keys, wanted)) continue;
    for (const std::string& key : keys) {
      if (is_misspelling(key, wanted) && std::ranges::count(known, key) == 0) {
        object[key].reject(fmt::format("there is no such key; did you mean {}?", wanted));
      }
    }
  }
}

}  // namespace dspark
