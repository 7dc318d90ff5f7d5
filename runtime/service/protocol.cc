#include "runtime/service/protocol.h"

#include <algorithm>
#include <utility>

#include "runtime/drafter/packed_taps.h"
#include "runtime/service/wire.h"

// Each layout is written once, as a function that `wire` either reads or writes.
namespace dspark {
namespace {

template <class Enum>
void check_known(Enum value, Enum last, const char* what) {
  if (value > last) refuse("{} is not {}", static_cast<int>(value), what);
}

void lay_out_values(WireWriter& wire, const Taps& array) {
  if (array.rows > 0) pack(array, wire.take(packed_bytes(array)));
}

void lay_out_values(WireReader& wire, Taps& array) {
  check_known(array.type, FloatType::kF32, "a float type");
  if (array.rows < 0 || array.taps < 0 || array.width < 0) refuse("an array has a negative size");
  // The message's length would not bound their number.
  if (array.rows > 0 && (array.taps == 0 || array.width == 0)) refuse("an array has rows without values");
  array.data = wire.take(array.rows, uint64_t{1} * array.taps * array.width * size_of(array.type));
}

void lay_out_array(auto& wire, auto& array) {
  wire(array.type);
  wire(array.rows);
  wire(array.taps);
  wire(array.width);
  lay_out_values(wire, array);
}

void lay_out_welcome(auto& wire, auto& welcome) {
  auto& info = welcome.info;
  for (auto* size : {&info.hidden, &info.vocabulary, &info.tap_width, &info.tokens, &info.block_rows, &info.mask_token,
                     &info.max_batch, &info.max_positions}) {
    wire(*size);
  }
  wire(info.tap_layers);
  wire(info.tap_kind);
  check_known(info.tap_kind, TapKind::kAttnRes, "a kind of tap");
  wire(welcome.max_message_bytes);
}

void lay_out_operation(auto& wire, auto& operation) {
  using enum Operation::Kind;
  wire(operation.kind);
  wire(operation.request);
  switch (operation.kind) {
    case kOpen:
      wire(operation.options.temperature);
      wire(operation.options.seed);
      [[fallthrough]];
    case kReserve:
    case kCanReserve:
      wire(operation.options.reserve_tokens);
      return;
    case kPropose:
      wire(operation.anchor);
      [[fallthrough]];
    case kExtend:
      lay_out_array(wire, operation.array);
      return;
    case kClose:
      return;
  }
  refuse("{} is not an operation", static_cast<int>(operation.kind));
}

void lay_out_result(auto& wire, auto& result) {
  wire(result.status);
  check_known(result.status, Result::Status::kNotFinite, "a status");
  wire(result.reason);
  wire(result.value);
  wire(result.draft.tokens);
  wire(result.draft.confidence);
  wire(result.draft.probabilities);
}

template <class Item>
std::vector<Item> parse_all(std::span<const std::byte> body, void (*lay_out)(WireReader&, Item&)) {
  std::vector<Item> items;
  for (WireReader wire(body); !wire.at_end(); lay_out(wire, items.emplace_back())) {
    if (items.size() == kMaxOperations) refuse("a message has more than {} operations", kMaxOperations);
  }
  return items;
}

/// The reason goes into logs and exceptions.
std::string printable_reason(const Head& head) {
  std::string reason(head.reason.begin(), std::ranges::find(head.reason, '\0'));
  std::ranges::replace_if(reason, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return reason.empty() ? "no reason was given" : reason;
}

}  // namespace

void Head::check(Kind wanted, int64_t max_bytes) const {
  if (magic != kMagic) refuse("the message is not one of dspark's");
  if (kind == Kind::kRefusal) refuse("{}", printable_reason(*this));
  if (kind == Kind::kGoodbye) fail("{}", printable_reason(*this));
  if (version != kProtocolVersion) {
    refuse("a message of protocol version {} reached a dspark of version {}; use the same release at both ends",
           version, kProtocolVersion);
  }
  if (kind != wanted) {
    refuse("a message of kind {} came in place of {}", static_cast<int>(kind), static_cast<int>(wanted));
  }
  if (std::cmp_greater(body_bytes, max_bytes)) {
    refuse("a message of {} bytes exceeds the limit of {}", body_bytes, max_bytes);
  }
}

void encode(const Welcome& welcome, std::vector<std::byte>& body) {
  WireWriter wire(body);
  lay_out_welcome(wire, welcome);
}

void encode(const Operation& operation, std::vector<std::byte>& body) {
  WireWriter wire(body);
  lay_out_operation(wire, operation);
}

void encode(const Result& result, std::vector<std::byte>& body) {
  WireWriter wire(body);
  lay_out_result(wire, result);
}

Welcome parse_welcome(std::span<const std::byte> body) {
  Welcome welcome;
  WireReader wire(body);
  lay_out_welcome(wire, welcome);
  if (!wire.at_end()) refuse("a welcome goes on after its last value");
  return welcome;
}

std::vector<Operation> parse_step(std::span<const std::byte> body) {
  return parse_all<Operation>(body, lay_out_operation);
}

std::vector<Result> parse_results(std::span<const std::byte> body) { return parse_all<Result>(body, lay_out_result); }

}  // namespace dspark
