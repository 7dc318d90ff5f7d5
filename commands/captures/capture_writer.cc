#include "commands/captures/capture_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "commands/experiment/result_json.h"
#include "model/checkpoint/safetensors.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWriter = "dspark generate";

bool is_ours(const fs::path& file) {
  try {
    const SafetensorsFile capture(file);
    return capture.metadata().contains("writer") && capture.metadata().at("writer") == kWriter;
  } catch (const InputError&) {
    return false;
  }
}

fs::path file_of(const fs::path& folder, const std::string& name) { return folder / (name + ".safetensors"); }

template <class T>
void append(std::string& bytes, std::span<const T> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

void CaptureWriter::check_free(const fs::path& folder, const std::string& name) {
  const fs::path file = file_of(folder, name);
  if (fs::exists(file) && !is_ours(file)) {
    refuse("{} was not written by {}, and a capture would replace it; choose another --output", file.string(), kWriter);
  }
}

CaptureWriter::CaptureWriter(fs::path folder, std::vector<int> tap_layers, int tap_width)
    : folder_(std::move(folder)), tap_layers_(std::move(tap_layers)), tap_width_(tap_width) {
  fs::create_directories(folder_);
  write_whole_file(folder_ / kIndexFile, "");
  index_.emplace(folder_ / kIndexFile);
  for (const fs::path& file : fs::directory_iterator(folder_)) {
    if (file.extension() == ".safetensors" && is_ours(file)) fs::remove(file);
  }
}

void CaptureWriter::add(const std::string& name, std::span<const int32_t> tokens, std::span<const Bf16> taps,
                        int prompt_tokens) {
  const size_t row = tap_layers_.size() * tap_width_;
  const size_t rows = std::min(tokens.size(), taps.size() / row);
  const std::vector<int64_t> ids(tokens.begin(), tokens.begin() + rows);
  taps = taps.first(rows * row);

  const size_t id_bytes = rows * sizeof(int64_t);
  std::string header = to_text({{"__metadata__", {{"writer", kWriter}, {"target_layer_ids", to_text(tap_layers_)}}},
                                {"token_ids", {{"dtype", "I64"}, {"shape", {rows}}, {"data_offsets", {0, id_bytes}}}},
                                {"hidden_states",
                                 {{"dtype", "BF16"},
                                  {"shape", {rows, tap_layers_.size(), tap_width_}},
                                  {"data_offsets", {id_bytes, id_bytes + taps.size_bytes()}}}}});
  header.resize(round_up(header.size(), 8), ' ');
  const uint64_t header_bytes = header.size();

  std::string bytes;
  append(bytes, std::span(&header_bytes, 1));
  bytes += header;
  append(bytes, std::span(ids));
  append(bytes, taps);
  write_whole_file(file_of(folder_, name), bytes);
  index_->append(to_text({{"id", name}, {"prompt_tokens", prompt_tokens}}) + '\n');
}

}  // namespace dspark
