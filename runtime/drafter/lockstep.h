#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "dspark/drafter.h"

namespace dspark {

/// For ranks that each have a caller of their own. Before any pass, they compare a hash of the calls so far, and all
/// throw a RunError if it differs: the pass would sum different requests. Of taps on the host, the hash covers a few
/// values of the first and last row; those on a GPU cannot be read without waiting, so only their sizes count.
///
/// `world` must outlive the result, and may belong to `shard`. `prefill_rows` is the shard's.
std::unique_ptr<Drafter> in_lockstep(std::unique_ptr<Drafter> shard, Communicator& world, int prefill_rows);

}  // namespace dspark
