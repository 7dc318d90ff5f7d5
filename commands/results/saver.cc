#include "commands/results/saver.h"

#include <chrono>
#include <utility>

namespace dspark {

Saver::~Saver() {
  const std::scoped_lock lock(mutex_);
  is_ending_ = true;
  changed_.notify_all();
}

void Saver::add(std::function<void()> task) {
  wait_for_at_most(most_waiting_);
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

void Saver::wait_for_at_most(size_t tasks) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || tasks_.size() <= tasks; });
  if (failure_) std::rethrow_exception(failure_);
}

void Saver::run() {
  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait_for(lock, std::chrono::seconds(1), [&] { return is_ending_ || !tasks_.empty(); });
    if (is_ending_ && tasks_.empty()) return;
    const std::function<void()> task = tasks_.empty() ? nullptr : std::move(tasks_.front());
    lock.unlock();
    std::exception_ptr failure;
    try {
      if (task) task();
      refresh_();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    if (task) tasks_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace dspark
