#pragma once

#include <string_view>

namespace dspark {

/// Sends spdlog's and UCX's messages to standard error, as "dspark: message" or "dspark: warning: message".
void start_logging();

/// Rank 0 speaks for the job, so the others log only errors.
void log_as_rank(int rank);

/// Takes no lock, so it works while another thread is stuck in the logger.
void print_error(std::string_view message);

}  // namespace dspark
