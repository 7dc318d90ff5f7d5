#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dspark/drafter.h"

namespace dspark {

struct ConnectOptions {
  /// A copy of the server's `serve.secret_file`. Default: the key that a server of this user makes when it has none.
  std::filesystem::path secret_file;
  /// How long any call waits for the server before it throws a RunError.
  double timeout_s = 30;

  // What the target has. A drafter that needs something else is refused, for it would only draft badly.
  std::optional<int> hidden;
  std::optional<int> vocabulary;
  std::optional<std::vector<int>> tap_layers;
  std::optional<TapKind> tap_kind;
};

/// The drafter of the `dspark serve` at "host:port". The connection is encrypted, and keeps itself alive. If it is
/// lost, its requests throw a RunError from then on, and the next `open` connects again.
std::unique_ptr<Drafter> connect(const std::string& address, const ConnectOptions& options = {});

}  // namespace dspark
