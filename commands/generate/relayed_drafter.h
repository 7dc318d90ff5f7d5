#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "collectives/communicator.h"
#include "commands/experiment/experiment.h"
#include "dspark/connect.h"
#include "runtime/service/protocol.h"

namespace dspark {

/// The drafter at `generate.remote_drafter`. Every rank makes the same calls, the constructor included. Rank 0 alone
/// talks to the server and tells the others what came of it, so all throw a DrafterLost from the same call.
class RelayedDrafter final : public Drafter {
 public:
  RelayedDrafter(const Experiment& experiment, Communicator& world);

  /// Refuses a server that could never draft for this request.
  void check_serves(const RequestOptions& longest);

  const DrafterInfo& info() const override { return info_; }
  bool can_reserve(int tokens) const override;
  RequestId open_request(const RequestOptions& options) override;
  int reserve_request(RequestId request, int tokens) override;
  void extend_request(RequestId request, const Taps& taps) override;
  /// Takes effect with the next call: closing runs in destructors, which must not keep the other ranks waiting.
  void close_request(RequestId request) noexcept override;

 private:
  using Call = std::function<std::vector<Result>(Drafter&)>;

  std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                               std::span<const Embeddings> embeddings) override;
  std::vector<Result> relay(const Call& call) const;
  int32_t relay_value(const std::function<int64_t(Drafter&)>& call) const;
  std::vector<Result> ask_server(const Call& call) const;

  Communicator& world_;
  DrafterInfo info_;
  // Only on rank 0.
  std::unique_ptr<Drafter> server_;
  mutable std::vector<RequestId> closed_;
};

}  // namespace dspark
