#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include "collectives/communicator.h"

namespace dspark {

/// Lets a driver save what it has before its process is ended from another thread, by a signal or a dead peer.
class ShutdownHook {
 public:
  using Action = std::function<void(const std::string& reason)>;

  /// Replaces the action; an empty one withdraws it. Waits for one that is running.
  void set(Action action) {
    const std::scoped_lock lock(mutex_);
    action_ = std::move(action);
  }

  /// Runs the action, at most once.
  void execute(const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    if (action_) std::exchange(action_, nullptr)(reason);
  }

 private:
  std::mutex mutex_;
  Action action_;
};

/// Sets a hook's action for as long as it lives.
class ShutdownGuard {
 public:
  ShutdownGuard(ShutdownHook& hook, ShutdownHook::Action action) : hook_(hook) { hook_.set(std::move(action)); }
  ShutdownGuard(const ShutdownGuard&) = delete;
  ShutdownGuard& operator=(const ShutdownGuard&) = delete;
  ~ShutdownGuard() { hook_.set(nullptr); }

 private:
  ShutdownHook& hook_;
};

struct FinishedRequest;

struct OutputOptions {
  /// Empty: results are only printed.
  std::filesystem::path folder;
  bool overwrite = false;
  bool resume = false;
  /// Sees each finished request, also those that a resumed run finds.
  std::function<void(const FinishedRequest&)> on_request;
};

/// What the launcher lends to a command. Every rank runs the command; rank 0 alone prints and writes.
struct Job {
  Communicator& world;
  OutputOptions output;
  ShutdownHook& shutdown_hook;
  /// For a command that runs until a signal asks it to return.
  std::stop_token stop;
  // For a server: whether a signal has asked it not to drain first, and for a reload since the last call.
  std::function<bool()> is_interrupted;
  std::function<bool()> take_reload_request;
};

}  // namespace dspark
