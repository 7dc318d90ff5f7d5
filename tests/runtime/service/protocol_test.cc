#include "runtime/service/protocol.h"

#include <fmt/format.h>

#include <random>

#include "runtime/drafter/packed_taps.h"
#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

using Bytes = std::vector<std::byte>;
using Kind = Operation::Kind;

template <class Item>
Bytes encoded(const std::vector<Item>& items) {
  Bytes body;
  for (const Item& item : items) encode(item, body);
  return body;
}

std::vector<Operation> parse_step(std::span<const std::byte> body) { return parse_operations(body, kMaxOperations); }
std::vector<Result> parse_answer(std::span<const std::byte> body) { return parse_results(body, kMaxOperations); }

std::string hex(const Bytes& bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

TEST(Protocol, LaysOperationsOutAsDocumented) {
  const std::array<uint16_t, 3> values{0x3F80, 0xAAAA, 0x4000};
  const Taps strided{.data = values.data(), .rows = 2, .taps = 1, .width = 1, .row_stride = 2};
  const auto text = [](const Operation& operation) { return hex(encoded(std::vector{operation})); };
  EXPECT_EQ(text({.kind = Kind::kOpen, .request = 5, .options = {1, 9, 300, {{1, 2}}, 64, 3, 128}}),
            "0105000000000000000000803f0900000000000000400000000300000000000000"
            "8000000001000000010000000000000002000000000000002c010000");
  EXPECT_EQ(text({.kind = Kind::kExtend, .request = 5, .array = strided}),
            "03050000000000000000020000000100000001000000803f0040");
  EXPECT_EQ(text({.kind = Kind::kPropose, .request = 5, .anchor = 258}),
            "0405000000000000000201000000000000000000000000000000");
  EXPECT_EQ(text({.kind = Kind::kClose, .request = 5}), "050500000000000000");
  EXPECT_EQ(
      hex(encoded(std::vector<Result>{
          {.value = 7, .length = 2, .draft = {.tokens = {3}, .confidence = {0.5F}, .distributions = {{{3, 1}}}}}})),
      "000000000007000000020000000100000003000000010000000000003f0101000000030000000000803f");
}

TEST(Protocol, RefusesRowsThatTakeNoBytes) {
  Bytes body = encoded(std::vector<Operation>{{.kind = Kind::kExtend}});
  body[13] = std::byte{0x40};
  EXPECT_THAT([&] { parse_step(body); }, refuses_with("rows without values"));
}

TEST(Protocol, RefusesSizesWhoseProductOverflowsAndTooManyOperations) {
  Bytes body = encoded(std::vector<Operation>{{.kind = Kind::kExtend}});
  // [2^30, 2^17, 2^16] values of two bytes: 2^64.
  body[13] = std::byte{0x40};
  body[16] = std::byte{0x02};
  body[20] = std::byte{0x01};
  EXPECT_THAT([&] { parse_step(body); }, refuses_with("ends"));
  EXPECT_EQ(parse_step(encoded(std::vector(kMaxOperations, Operation{.kind = Kind::kClose}))).size(), kMaxOperations);
  EXPECT_THAT([] { parse_step(encoded(std::vector(kMaxOperations + 1, Operation{.kind = Kind::kClose}))); },
              refuses_with("4096"));
}

/// The property: a parser takes a sound body, and any other is either refused or exactly the encoding of what it read.
class ProtocolProperty : public testing::Test {
 protected:
  int below(size_t bound) { return static_cast<int>(random_() % bound); }

  template <class T>
  std::vector<T> some() {
    std::vector<T> values(below(5));
    for (T& value : values) value = static_cast<T>(below(1000));
    return values;
  }

  Bytes spoilt(Bytes body) {
    for (int faults = 1 + below(3); faults > 0 && !body.empty(); --faults) {
      const auto place = body.begin() + below(body.size());
      const std::array<int, 5> likely{0, 1, 0x7F, 0xFF, below(256)};
      const auto byte = static_cast<std::byte>(likely[below(likely.size())]);
      const int fault = below(5);
      if (fault == 0) {
        body.erase(place, body.end());
      } else if (fault == 1) {
        body.insert(place, byte);
      } else {
        *place = byte;
      }
    }
    return {body.begin(), body.end()};  // with no spare capacity, so that a sanitizer sees an overrun
  }

  void check(const auto& make, const auto& parse) {
    constexpr int kCases = 20'000;
    int refused = 0;
    for (int i = 0; i < kCases; ++i) {
      const Bytes sound = encoded(make());
      ASSERT_EQ(encoded(parse(sound)), sound);
      const Bytes other = spoilt(sound);
      try {
        ASSERT_EQ(encoded(parse(other)), other);
      } catch (const InputError&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, kCases / 10);
    EXPECT_LT(refused, kCases * 99 / 100);
  }

 private:
  std::mt19937_64 random_{7};
};

TEST_F(ProtocolProperty, HoldsForSteps) {
  const std::vector<float> values(64, 1.5F);
  const auto make = [&] {
    std::vector<Operation> step(1 + below(4));
    for (Operation& operation : step) {
      operation = {.kind = static_cast<Kind>(1 + below(9)),
                   .request = below(9),
                   .options = {static_cast<float>(below(3)), static_cast<uint64_t>(below(99)), below(999),
                               std::vector<PageKey>(below(3), {4, 5})},
                   .anchor = below(999),
                   .array = {values.data(), static_cast<FloatType>(below(3)), below(4), 1 + below(3), 1 + below(3)}};
    }
    return step;
  };
  check(make, parse_step);
}

TEST_F(ProtocolProperty, HoldsForResults) {
  const auto make = [&] {
    std::vector<Result> results(1 + below(3));
    for (Result& result : results) {
      result = {.status = static_cast<Result::Status>(below(4)),
                .reason = std::string(below(9), 'x'),
                .value = below(999),
                .draft = {.tokens = some<int32_t>(),
                          .confidence = some<float>(),
                          .distributions = {static_cast<size_t>(below(3)),
                                            std::vector<TokenProbability>(below(4), {7, 0.5F})}}};
    }
    return results;
  };
  check(make, parse_answer);
}

TEST_F(ProtocolProperty, HoldsForWelcomes) {
  const auto make = [&] {
    return std::vector<Welcome>{{{.hidden = below(999), .tap_layers = some<int>(), .tokens = below(9)}, below(9999)}};
  };
  check(make, [](const Bytes& body) { return std::vector{parse_welcome(body)}; });
}

}  // namespace
}  // namespace dspark::test
