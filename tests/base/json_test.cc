#include "base/json.h"

#include <gtest/gtest.h>

#include "tests/support/refusal.h"
#include "tests/support/scratch_folder.h"

namespace dspark::test {
namespace {

using testing::ElementsAre;

JsonValue parse(std::string_view text) { return JsonValue::parse(text, "a.json"); }

TEST(Json, ReadsEachTypeAfterTheRootIsGone) {
  const JsonValue inner = parse(R"({"a": {"on": true, "name": "x", "rate": 0.5, "ids": [1, 2]}})")["a"];
  EXPECT_THAT(inner.keys(), ElementsAre("ids", "name", "on", "rate"));
  EXPECT_TRUE(inner["on"].boolean());
  EXPECT_EQ(inner["name"].text(), "x");
  EXPECT_EQ(inner["rate"].number(0, 1), 0.5);
  EXPECT_THAT(inner["ids"].integers(1, 2), ElementsAre(1, 2));
}

TEST(Json, TakesNullAsMissing) {
  const JsonValue json = parse(R"({"null": null, "one": 1})");
  for (const char* key : {"null", "absent"}) {
    EXPECT_FALSE(json[key]["deeper"].present());
    EXPECT_TRUE(json[key].boolean_or(true));
    EXPECT_EQ(json[key].or_else(json["one"]).integer(0), 1);
    EXPECT_THAT([&] { json[key].or_else(json["other"]).integer(0); }, refuses_with("a.json", key, "is missing"));
  }
}

TEST(Json, TakesWholeNumbersHoweverTheyAreWritten) {
  EXPECT_THAT(parse("[7.0, 1e6, -0.0, 9223372036854775807]").integers(0), ElementsAre(7, 1000000, 0, INT64_MAX));
  for (const char* text : {"7.5", "1e19", "9007199254740993.0", "9223372036854775808", "true", "\"7\""}) {
    EXPECT_THAT([&] { parse(text).integer(INT64_MIN); }, refuses_with("must be a whole number")) << text;
  }
}

TEST(Json, NamesTheKeyTheValueAndTheRule) {
  const JsonValue json = parse(R"({"a": {"ids": [1, 9], "rate": 2}})");
  EXPECT_THAT([&] { json["a"]["ids"].integers(0, 8); },
              refuses_with("a.json: a.ids[1] is 9, but must be a whole number from 0 to 8"));
  EXPECT_THAT([&] { json["a"]["rate"].number_or(1, 0, 1); }, refuses_with("a.rate is 2", "from 0 to 1"));
  EXPECT_THAT([&] { json["a"]["rate"].boolean_or(true); }, refuses_with("true or false"));
  EXPECT_THAT([&] { json["a"]["rate"].text(); }, refuses_with("a string"));
  EXPECT_THAT([&] { json["a"]["ids"]["key"]; }, refuses_with("a.ids is [1,9]", "an object"));
  EXPECT_THAT([&] { json.elements(); }, refuses_with("the content", "a list"));
}

TEST(Json, ReadsAFileSavedOnWindows) {
  const ScratchFolder folder;
  EXPECT_EQ(JsonValue::read(folder.write("a.json", "\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n"))["a"].integer(0), 1);
}

TEST(Json, SaysWhereTheSyntaxIsWrong) {
  EXPECT_THAT([] { parse("{\n\"a\": 1,\n}"); }, refuses_with("a.json: not valid JSON", "line 3"));
  EXPECT_THAT([] { parse(""); }, refuses_with("a.json: not valid JSON"));
  EXPECT_THAT([] { parse("1e999"); }, refuses_with("a.json: not valid JSON"));
  EXPECT_THAT([] { parse("version https://git-lfs.github.com/spec/v1\n"); }, refuses_with("git lfs pull"));
}

TEST(Json, KeepsMessagesShort) {
  const std::string text = '"' + std::string(100'000, 'x');
  const auto is_short = testing::ThrowsMessage<InputError>(testing::Not(testing::HasSubstr(std::string(300, 'x'))));
  EXPECT_THAT([&] { parse(text); }, is_short);
  EXPECT_THAT([&] { parse(text + '"').boolean(); }, is_short);
}

TEST(Json, LimitsDepthWithoutCountingBracketsInStrings) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse(nested(kMaxJsonDepth)).present());
  EXPECT_THAT([&] { parse(nested(kMaxJsonDepth + 1)); }, refuses_with("a.json", "64 levels"));
  EXPECT_EQ(parse(R"("\")" + nested(100) + '"').text(), '"' + nested(100));
}

TEST(Json, LimitsSize) {
  const ScratchFolder folder;
  std::filesystem::resize_file(folder.write("a.json", "{}"), kMaxJsonBytes + 1);
  EXPECT_THAT([&] { JsonValue::read(folder / "a.json"); }, refuses_with("a.json", "256 MiB"));
}

}  // namespace
}  // namespace dspark::test
