#include "commands/captures/capture_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "commands/experiment/result_json.h"
#include "commands/results/run_files.h"

namespace dspark {
namespace {

template <class T>
void append(std::string& bytes, std::span<const T> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

std::string encode_capture(std::span<const int32_t> tokens, std::span<const Bf16> taps,
                           const std::vector<int>& tap_layers, int tap_width) {
  const size_t row = tap_layers.size() * tap_width;
  const size_t rows = std::min(tokens.size(), taps.size() / row);
  const std::vector<int64_t> ids(tokens.begin(), tokens.begin() + rows);
  taps = taps.first(rows * row);

  const size_t id_bytes = rows * sizeof(int64_t);
  std::string header =
      to_text({{"__metadata__", {{"writer", kCaptureWriter}, {"target_layer_ids", to_text(tap_layers)}}},
               {"token_ids", {{"dtype", "I64"}, {"shape", {rows}}, {"data_offsets", {0, id_bytes}}}},
               {"hidden_states",
                {{"dtype", "BF16"},
                 {"shape", {rows, tap_layers.size(), tap_width}},
                 {"data_offsets", {id_bytes, id_bytes + taps.size_bytes()}}}}});
  header.resize(round_up(header.size(), 8), ' ');
  const uint64_t header_bytes = header.size();

  std::string bytes;
  append(bytes, std::span(&header_bytes, 1));
  bytes += header;
  append(bytes, std::span(ids));
  append(bytes, taps);
  return bytes;
}

}  // namespace dspark
