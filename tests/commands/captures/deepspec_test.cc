#include <gtest/gtest.h>

#include "commands/captures/capture_set.h"
#include "tests/commands/captures/counting_capture.h"
#include "tests/commands/captures/deepspec_cache.h"
#include "tests/support/refusal.h"

namespace dspark {
namespace {

using test::DeepSpecCache;
using test::refuses_with;
using testing::ElementsAre;

/// Samples 0, 2 and 10. The first and the last share a shard.
DeepSpecCache three_samples(FloatType type = FloatType::kBf16) {
  const auto taps = [&](int rows) { return test::counting_capture(rows, 0, type)["hidden_states"].bytes; };
  DeepSpecCache cache({1, 3}, 4, 2);
  cache.add(0, 0, {5, 6, 7, 8, 9, 10, 11}, "1111111", "0110011", taps(7));
  cache.add(10, 0, {-100, -100, 20, 21, 22, 5000}, "001110", "000111", taps(6));
  cache.add(2, 1, {30, 31}, "11", "00", taps(2));
  return cache;
}

class DeepSpecCaptures : public testing::Test {
 protected:
  CaptureSet saved() const {
    cache.save(folder, "cache");
    return {options, test::two_tap_config()};
  }
  auto listing() const {
    return [this] { saved(); };
  }

  /// The samples that are refused, all for `cause`. Then the cache is whole again.
  std::vector<std::string> refused(const std::string& cause) {
    CaptureSet captures = saved();
    std::vector<std::string> names;
    for (size_t i = 0; i < captures.size(); ++i) {
      try {
        captures.open(i);
      } catch (const InputError& error) {
        names.push_back(captures.name(i));
        EXPECT_THAT(error.what(), testing::HasSubstr("samples.idx: sample " + names.back()));
        EXPECT_THAT(error.what(), testing::HasSubstr(cause));
      }
    }
    cache = three_samples();
    return names;
  }

  test::ScratchFolder folder;
  ReplayOptions options{.captures = folder / "cache"};
  DeepSpecCache cache = three_samples();
};

TEST_F(DeepSpecCaptures, GiveTheirTurnsWithoutPaddingInEveryType) {
  for (const auto& [type, name] :
       {std::pair{FloatType::kBf16, "bfloat16"}, {FloatType::kF16, "float16"}, {FloatType::kF32, "float32"}}) {
    cache = three_samples(type);
    cache.manifest["hidden_dtype"] = name;
    CaptureSet captures = saved();
    ASSERT_EQ(captures.size(), 3);
    EXPECT_THAT(*captures.open(0).scored, ElementsAre(Range{1, 3}, Range{5, 7}));
    EXPECT_THAT(*captures.open(1).scored, ElementsAre());

    const Capture padded = captures.open(2);
    EXPECT_EQ(padded.name, "10");
    EXPECT_THAT(padded.tokens, ElementsAre(20, 21, 22));
    EXPECT_THAT(*padded.scored, ElementsAre(Range{1, 3}));
    const auto [values, taps] = padded.read({1, 3});
    EXPECT_EQ(test::tap_row(taps, 0), std::vector<float>(8, 3));
    EXPECT_EQ(test::tap_row(taps, 1), std::vector<float>(8, 4));
  }
}

TEST_F(DeepSpecCaptures, AreFoundAmongStraysOrByTheirManifestAndTakeAnIndex) {
  test::write_safetensors(folder / "cache/other.safetensors", test::counting_capture(3));
  folder.write("cache/shard-00002.bin.tmp", "x");
  options.index = folder.write("index.jsonl", R"({"id": 10, "group": "chat"})");
  for (const char* path : {"cache", "cache/", "cache/manifest.json", "cache/samples.idx"}) {
    options.captures = folder / path;
    EXPECT_EQ(saved().size(), 3);
    EXPECT_EQ(saved().open(2).group, "chat");
  }
  EXPECT_FALSE(saved().find("010"));
  EXPECT_FALSE(saved().find("other"));
}

TEST_F(DeepSpecCaptures, RefuseAManifestThatDoesNotFit) {
  const auto expect_refusal = [&](const std::string& key, const nlohmann::json& value, const char* cause) {
    cache = three_samples();
    cache.manifest[nlohmann::json::json_pointer(key)] = value;
    EXPECT_THAT(listing(), refuses_with("cache/", cause)) << key;
  };
  expect_refusal("/version", 1, "must be 2");
  expect_refusal("/index_record_size", 64, "must be 56");
  expect_refusal("/token_dtype", "int64", "must be \"int32\"");
  expect_refusal("/hidden_dtype", "float8_e4m3fn", "must be bfloat16");
  expect_refusal("/hidden_size", 8, "must be 4");
  expect_refusal("/target_layer_ids", {2, 4}, "is [2, 4], but the drafter needs [1, 3]; each is off by one");
  expect_refusal("/num_samples", 4, "samples.idx has 168 bytes, but the manifest's 4 samples take 224");
  expect_refusal("/num_samples", uint64_t{1} << 60, "num_samples");
  expect_refusal("/num_shards", 3, "num_shards is 3");
  expect_refusal("/shards/1/shard_id", 0, "another shard has that id");
  expect_refusal("/shards/1/file_name", "shard-00000.bin", "another shard has that name");
  for (const char* name : {"../cache/shard-00001.bin", "/shard", "..", ""}) {
    expect_refusal("/shards/1/file_name", name, "must name a file in the manifest's folder");
  }
}

TEST_F(DeepSpecCaptures, ADamagedRecordCostsOnlyItsSample) {
  cache.set(1, 8, 4, 2);
  EXPECT_THAT(refused("in shard 2, but the manifest lists 2"), ElementsAre("10"));
  cache.set(1, 12, 4, UINT32_MAX);
  EXPECT_THAT(refused("runs past"), ElementsAre("10"));
  cache.set(1, 40, 8, UINT64_MAX - 8);
  EXPECT_THAT(refused("target_hidden_states of 6 tokens at offset"), ElementsAre("10"));
  cache.set(0, 32, 8, 2);
  EXPECT_THAT(refused("input_ids and loss_mask overlap"), ElementsAre("0"));
  cache.set(2, 0, 8, 0);
  EXPECT_THAT(refused("record 2 repeats that id"), ElementsAre("0"));
  cache.shards[0].pop_back();
  EXPECT_THAT(refused("shard-00000.bin; that is cut off"), ElementsAre("10"));
  cache.add(11, 1, {1, 2, 3}, "101", "001", std::string(48, 0));
  EXPECT_THAT(refused("attention_mask[1] is 0 between tokens"), ElementsAre("11"));
  cache.add(11, 1, {1, 2, 3}, "111", "012", std::string(48, 0));
  EXPECT_THAT(refused("loss_mask[2] is 2"), ElementsAre("11"));
}

TEST_F(DeepSpecCaptures, RecordsMayBeInAnyOrderButNotShareBytes) {
  std::ranges::rotate(cache.index, cache.index.begin() + DeepSpecCache::kRecordBytes);
  EXPECT_THAT(refused(""), ElementsAre());
  cache.set(1, 40, 8, 60);
  EXPECT_THAT(refused("overlaps another sample"), ElementsAre("0", "10"));
}

TEST_F(DeepSpecCaptures, AMissingShardCostsOnlyItsSamples) {
  cache.save(folder, "cache");
  std::filesystem::remove(folder / "cache/shard-00001.bin");
  CaptureSet captures(options, test::two_tap_config());
  EXPECT_EQ(captures.open(0).tokens.size(), 7);
  EXPECT_THAT([&] { captures.open(1); }, refuses_with("shard-00001.bin", "No such file"));
}

}  // namespace
}  // namespace dspark
