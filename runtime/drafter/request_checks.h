#pragma once

#include "dspark/drafter.h"

// What every kind of drafter refuses, in the same words.
namespace dspark {

void check_request_options(const RequestOptions& options);
/// `length` is the context that the taps would follow.
void check_taps(const Taps& taps, int length, const DrafterInfo& info);
void check_block(int32_t anchor, const Embeddings& embeddings, const DrafterInfo& info);

constexpr bool is_sampled(const RequestOptions& options) { return options.temperature >= 1e-5F; }

}  // namespace dspark
