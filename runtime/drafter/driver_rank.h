#pragma once

#include <functional>

#include "collectives/communicator.h"
#include "dspark/drafter.h"

namespace dspark {

/// Called by every rank. Rank 0 alone runs `driver`, with a drafter that has the other ranks repeat each call on
/// their `shard`, so only rank 0 reads requests and makes decisions. Its taps must be on the host. An InputError
/// from `driver` becomes an AgreedInputError on every rank.
void run_on_driver_rank(Drafter& shard, Communicator& world, const std::function<void(Drafter&)>& driver);

}  // namespace dspark
