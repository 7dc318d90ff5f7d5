#include "base/json_events.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <functional>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/file_marks.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "base/quoting.h"

namespace dspark {
namespace {

using nlohmann::json;

constexpr std::streamsize kBufferBytes = 64 << 10;

/// Stands on both sides of nlohmann's parser, which has no limits of its own: it counts the bytes that go in, and the
/// events that come out.
class Guard final : public json::json_sax_t {
 public:
  Guard(const std::string& source, const JsonLimits& limits, JsonHandler& handler)
      : source_(source), limits_(limits), handler_(handler) {}

  /// The parser keeps all that it has read since the last string or number began, to quote it in an error. There, a
  /// tab or a line end takes eight bytes.
  void count_byte(unsigned char byte) {
    held_ += byte < ' ' ? 8 : 1;
    line_ += byte == '\n' ? 1 : 0;
    // The parser would take it for the end of the text.
    if (byte == 0) refuse("{}: not valid JSON: it holds a zero byte; if it is UTF-16, save it as UTF-8", source_);
    if (held_ > limits_.string_bytes) {
      refuse("{}: a string, or a stretch of JSON without a string or a number, is over the limit of {} KiB", source_,
             limits_.string_bytes >> 10);
    }
  }

  bool null() override { return pass(nullptr); }
  bool boolean(bool value) override { return pass(value); }
  bool number_integer(int64_t value) override { return pass(value); }
  bool number_unsigned(uint64_t value) override { return pass(value); }
  bool number_float(double value, const std::string& /*text*/) override { return pass(value); }
  bool string(std::string& value) override { return pass(value); }
  bool binary(json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return pass(json::object()); }
  bool start_array(size_t /*size*/) override { return pass(json::array()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    --depth_;
    handler_.close();
    return true;
  }

  bool key(std::string& name) override {
    held_ = 0;
    count_value(/*allocates=*/true);
    if (name.size() > kMaxJsonKeyBytes) {
      refuse("{}: the key {} is over the limit of {} bytes", source_, quoted_start(name), kMaxJsonKeyBytes);
    }
    if (!handler_.key(name)) {
      refuse("{}{}: the key {} is repeated; keep one", source_, line_ > 1 ? fmt::format(":{}", line_) : "",
             quoted_start(name));
    }
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const json::exception& error) override {
    const std::string_view what = error.what();
    refuse("{}: not valid JSON: {}", source_, shortened(what.substr(what.find(' ') + 1), 240));
  }

 private:
  bool pass(json&& value) {
    if (value.is_string() || value.is_number()) held_ = 0;
    count_value(value.is_string() || value.is_structured());
    if (value.is_structured() && ++depth_ > kMaxJsonDepth) {
      refuse("{}: JSON nested deeper than the limit of {} levels", source_, kMaxJsonDepth);
    }
    handler_.value(std::move(value));
    return true;
  }

  void count_value(bool allocates) {
    if (allocates && ++objects_ > limits_.objects) {
      refuse("{}: JSON with more than the limit of {} keys, strings, lists and objects", source_, limits_.objects);
    }
    if (++values_ > limits_.values) refuse("{}: JSON with more than the limit of {} values", source_, limits_.values);
  }

  const std::string& source_;
  JsonLimits limits_;
  JsonHandler& handler_;
  size_t held_ = 0;
  size_t line_ = 1;
  size_t values_ = 0;
  size_t objects_ = 0;
  int depth_ = 0;
};

/// Gives a text piece by piece, and then an empty one.
using NextPiece = std::function<std::string_view()>;

/// An iterator that shows the guard each byte that the parser takes.
struct Guarded {
  // NOLINTBEGIN(readability-identifier-naming): the standard's names
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = void;
  using reference = char;
  // NOLINTEND(readability-identifier-naming)

  std::string_view piece;
  const NextPiece* next_piece = nullptr;
  Guard* guard = nullptr;

  char operator*() const { return piece.front(); }
  Guarded& operator++() {
    guard->count_byte(piece.front());
    piece.remove_prefix(1);
    if (piece.empty()) piece = (*next_piece)();
    return *this;
  }
  bool operator==(const Guarded& other) const { return piece.size() == other.piece.size(); }
};

/// Looks only at the size and the first few bytes.
void check_start(std::string_view text, const std::string& source, const JsonLimits& limits) {
  if (text.size() > limits.bytes) {
    refuse("{}: {} bytes of JSON are over the limit of {} MiB", source, text.size(), limits.bytes >> 20);
  }
  refuse_lfs_pointer(text, source);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    refuse("{}: this is UTF-16; save it as UTF-8", source);
  }
}

void parse(const NextPiece& next_piece, Guard guard) {
  json::sax_parse(Guarded{next_piece(), &next_piece, &guard}, Guarded{}, &guard);
}

}  // namespace

void parse_json(std::string_view text, const std::string& source, const JsonLimits& limits, JsonHandler& handler) {
  check_start(text, source, limits);
  parse([&] { return std::exchange(text, {}); }, {source, limits, handler});
}

void stream_json(const std::filesystem::path& file, const JsonLimits& limits, JsonHandler& handler) {
  const std::string source = file.string();
  check_start(MappedFile(file).text(), source, limits);
  std::ifstream stream(file, std::ios::binary);
  std::string buffer(kBufferBytes, '\0');
  parse([&] { return std::string_view(buffer.data(), stream.read(buffer.data(), kBufferBytes).gcount()); },
        {source, limits, handler});
}

}  // namespace dspark
