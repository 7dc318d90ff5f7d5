#pragma once

#include <filesystem>
#include <string>

#include "base/clock.h"

namespace dspark {

/// An experiment's `serve` keys.
struct ServeOptions {
  std::string listen = "127.0.0.1:7700";
  std::filesystem::path secret_file;
  std::filesystem::path address_file;
  /// Empty: off.
  std::string metrics;
  float client_cache_share = 0.75F;
  int max_clients = 64;
  int max_message_bytes = 16 << 20;
  Seconds idle_timeout{300};
  Seconds drain_timeout{30};
};

}  // namespace dspark
