#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace dspark {

/// From now on SIGHUP, SIGINT, SIGTERM and SIGUSR1 are only noted. A closed pipe, or a file that grows past its limit,
/// is a failed write, and a mapped file that is cut short is a refusal by its reader.
void catch_signals();

/// From now on SIGHUP is a request to reload, and so is SIGUSR2, which mpirun passes on.
void catch_reload_signals();
bool take_reload_signal();

/// Whether SIGINT has come, first or not.
bool was_interrupted();
/// The name of the first signal noted.
std::optional<std::string_view> caught_signal();

/// Ends the process after `delay`, whatever its threads are stuck in. It never postpones an earlier request.
void exit_after(std::chrono::seconds delay, int status);

}  // namespace dspark
