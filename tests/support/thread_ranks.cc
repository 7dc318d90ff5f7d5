#include "tests/support/thread_ranks.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

namespace dspark::test {
namespace {

/// A queue of messages for each pair of ranks.
class PostOffice {
 public:
  explicit PostOffice(int ranks) : queues_(ranks, std::vector<Queue>(ranks)), gone_(ranks) {}

  void send(int from, int to, std::span<const std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    queues_[from][to].emplace_back(bytes.begin(), bytes.end());
    changed_.notify_all();
  }

  void receive(int from, int to, std::span<std::byte> bytes) {
    std::unique_lock lock(mutex_);
    Queue& queue = queues_[from][to];
    changed_.wait(lock, [&] { return !queue.empty() || gone_[from]; });
    if (queue.empty()) fail("rank {} has left", from);
    if (queue.front().size() != bytes.size()) fail("ranks {} and {} are out of step", from, to);
    std::ranges::copy(queue.front(), bytes.begin());
    queue.pop_front();
  }

  void leave(int rank, const std::exception_ptr& error) {
    const std::scoped_lock lock(mutex_);
    gone_[rank] = true;
    if (!first_error_) first_error_ = error;
    changed_.notify_all();
  }

  const std::exception_ptr& first_error() const { return first_error_; }

 private:
  using Queue = std::deque<std::vector<std::byte>>;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::vector<Queue>> queues_;
  std::vector<bool> gone_;
  std::exception_ptr first_error_;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(PostOffice& office, int rank, int size) : Communicator(rank, size), office_(office) {}

  std::string description() const override { return "threads"; }

  void broadcast(std::span<std::byte> bytes, Patience /*patience*/) override {
    if (rank() != 0) {
      office_.receive(0, rank(), bytes);
      return;
    }
    for (int r = 1; r < size(); ++r) office_.send(0, r, bytes);
  }

  void exchange(std::span<const std::span<const std::byte>> to, std::span<const std::span<std::byte>> from,
                Patience /*patience*/) override {
    for (int r = 0; r < size(); ++r) office_.send(rank(), r, to[r]);
    for (int r = 0; r < size(); ++r) office_.receive(r, rank(), from[r]);
  }

 private:
  PostOffice& office_;
};

}  // namespace

void run_as_ranks(int ranks, const std::function<void(Communicator&)>& body) {
  PostOffice office(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      std::exception_ptr error;
      try {
        ThreadCommunicator world(office, rank, ranks);
        body(world);
      } catch (...) {
        error = std::current_exception();
      }
      office.leave(rank, error);
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (office.first_error()) std::rethrow_exception(office.first_error());
}

}  // namespace dspark::test
