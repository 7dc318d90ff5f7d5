#include "collectives/mpi_communicator.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <thread>
#include <utility>

#include "base/host.h"

namespace dspark {
namespace {

using namespace std::chrono_literals;

/// Messages go in pieces: MPI counts in an int, and each finished piece shows that a long transfer is still moving.
constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr int kTag = 0;

std::string error_text(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

void require(int code) {
  if (code != MPI_SUCCESS) fail("cannot use the MPI communicator: {}", error_text(code));
}

int query(int (*property)(MPI_Comm, int*), MPI_Comm comm) {
  int value = 0;
  require(property(comm, &value));
  return value;
}

/// Polls `done` until it holds or `limit` has passed. A short wait never sleeps, and a long one oversleeps by a small
/// share of its length, so ranks in step meet at once and an idle rank costs no core.
template <class Condition>
bool poll(Seconds limit, const Condition& done) {
  constexpr Seconds kBusyFor = 2ms;
  constexpr Seconds kLongestNap = 1ms;
  for (RunningTime waiting; !done();) {
    const Seconds waited = waiting.elapsed();
    if (waited > limit) return false;
    if (waited < kBusyFor) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(waited / 64, kLongestNap));
    }
  }
  return true;
}

/// The last piece is always short, and may be empty, so messages of different sizes differ in some piece.
template <class Byte, class Visit>
void for_each_piece(std::span<Byte> bytes, const Visit& visit) {
  for (size_t start = 0; start <= bytes.size(); start += kPieceBytes) {
    visit(bytes.data() + start, static_cast<int>(std::min(kPieceBytes, bytes.size() - start)));
  }
}

/// Open MPI withdraws the variables of the messaging layers that it did not choose.
bool open_mpi_chose_ucx() {
  int unused = 0;
  if (MPI_T_init_thread(MPI_THREAD_SINGLE, &unused) != MPI_SUCCESS) return false;
  const bool chosen = MPI_T_cvar_get_index("pml_ucx_priority", &unused) == MPI_SUCCESS &&
                      MPI_T_cvar_get_index("pml_ob1_priority", &unused) != MPI_SUCCESS;
  MPI_T_finalize();
  return chosen;
}

}  // namespace

MpiCommunicator::MpiCommunicator(MPI_Comm comm, Seconds timeout)
    : Communicator(query(MPI_Comm_rank, comm), query(MPI_Comm_size, comm)), timeout_(timeout) {
  MPI_Request request = MPI_REQUEST_NULL;
  require(MPI_Comm_idup(comm, &comm_, &request));
  const auto duplicated = [&] {
    int done = 0;
    require(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  };
  if (!poll(timeout_, duplicated)) fail("not all {} ranks joined within {} s", size(), timeout_.count());
  require(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
  hosts_ = gather_text(host_name());
}

MpiCommunicator::~MpiCommunicator() {
  if (failure_.empty()) MPI_Comm_free(&comm_);
}

std::string MpiCommunicator::description() const {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string library = text.data();
  return library.substr(0, library.find_first_of(",\n")) + (open_mpi_chose_ucx() ? " over UCX" : "");
}

void MpiCommunicator::broadcast(std::span<std::byte> bytes, Patience patience) {
  // Rank 0 deals a long message out in slices, which the others then swap: its link carries the bytes only once.
  const bool sliced = bytes.size() > kPieceBytes && size() > 2;
  const auto slice = [&](int r) {
    if (!sliced) return bytes;
    const size_t begin = bytes.size() * (r - 1) / (size() - 1);
    return bytes.subspan(begin, bytes.size() * r / (size() - 1) - begin);
  };
  if (rank() == 0) {
    for (int r = 1; r < size(); ++r) send(r, slice(r));
  } else {
    receive(0, slice(rank()));
  }
  finish_transfers(patience);
  if (!sliced || rank() == 0) return;

  for (int r = 1; r < size(); ++r) {
    if (r == rank()) continue;
    receive(r, slice(r));
    send(r, slice(rank()));
  }
  finish_transfers(patience);
}

void MpiCommunicator::exchange(std::span<const std::span<const std::byte>> to,
                               std::span<const std::span<std::byte>> from, Patience patience) {
  for (int step = 1; step < size(); ++step) {
    const int source = (rank() + size() - step) % size();
    const int destination = (rank() + step) % size();
    receive(source, from[source]);
    send(destination, to[destination]);
  }
  if (to[rank()].data() != from[rank()].data()) std::ranges::copy(to[rank()], from[rank()].begin());
  finish_transfers(patience);
}

void MpiCommunicator::send(int peer, std::span<const std::byte> bytes) {
  if (!failure_.empty()) throw RunError(failure_);
  for_each_piece(bytes, [&](const std::byte* piece, int count) {
    transfers_.push_back({.peer = peer, .incoming = false, .bytes = count});
    check(MPI_Isend(piece, count, MPI_BYTE, peer, kTag, comm_, &transfers_.back().request), peer);
  });
}

void MpiCommunicator::receive(int peer, std::span<std::byte> bytes) {
  if (!failure_.empty()) throw RunError(failure_);
  for_each_piece(bytes, [&](std::byte* piece, int count) {
    transfers_.push_back({.peer = peer, .incoming = true, .bytes = count});
    check(MPI_Irecv(piece, count, MPI_BYTE, peer, kTag, comm_, &transfers_.back().request), peer);
  });
}

void MpiCommunicator::finish_transfers(Patience patience) {
  const Seconds limit = patience == Patience::kTimeout ? timeout_ : Seconds::max();
  for (Transfer& transfer : transfers_) {
    if (poll(limit, [&] { return is_finished(transfer); })) continue;
    std::set<std::string> late{name(transfer.peer)};
    for (Transfer& other : transfers_) {
      if (!is_finished(other)) late.insert(name(other.peer));
    }
    abandon(fmt::format("{} did not answer within {} s", fmt::join(late, " and "), limit.count()));
  }
  transfers_.clear();
}

bool MpiCommunicator::is_finished(Transfer& transfer) {
  if (transfer.request == MPI_REQUEST_NULL) return true;
  int finished = 0;
  MPI_Status status;
  check(MPI_Test(&transfer.request, &finished, &status), transfer.peer);
  if (finished != 0 && transfer.incoming) {
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    if (bytes != transfer.bytes) abandon(fmt::format("{} is out of step: its message is short", name(transfer.peer)));
  }
  return finished != 0;
}

void MpiCommunicator::check(int code, int peer) {
  if (code != MPI_SUCCESS) abandon(fmt::format("a message to or from {} failed: {}", name(peer), error_text(code)));
}

void MpiCommunicator::abandon(const std::string& reason) {
  // The caller's buffers are about to go, so a late message must not land in them.
  for (Transfer& transfer : transfers_) {
    if (transfer.request == MPI_REQUEST_NULL) continue;
    if (transfer.incoming) MPI_Cancel(&transfer.request);
    MPI_Request_free(&transfer.request);
  }
  failure_ = reason;
  throw RunError(failure_);
}

std::string MpiCommunicator::name(int peer) const {
  return hosts_.empty() ? fmt::format("rank {}", peer) : fmt::format("rank {} ({})", peer, hosts_[peer]);
}

}  // namespace dspark
