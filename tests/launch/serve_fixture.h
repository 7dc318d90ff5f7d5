#pragma once

#include <gmock/gmock.h>

#include <sstream>

#include "tests/support/script.h"
#include "tests/support/server_process.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {

/// For tests of `dspark serve` on a tiny model, whose drafts do not depend on the batch.
class ServeFixture : public testing::Test {
 protected:
  static constexpr int kCacheTokens = 16384;

  Argv serve(const Argv& flags = {}) const {
    const auto file = folder.write(
        "serve.yaml", fmt::format(R"(
drafter: {{path: "{}"}}
target: {{path: "{}"}}
runtime: {{device: cpu, batch_invariant: true, cache_tokens: {}, prefill_rows: 128}}
serve: {{listen: "127.0.0.1:0"}})",
                                  local.saved.drafter().string(), local.saved.target().string(), kCacheTokens));
    return Argv{dspark_program(), "serve", file} + flags;
  }

  static Argv client(const std::string& address, int seed, int rounds) {
    return {dspark_program().replace_filename("dspark_scripted_client"), address, std::to_string(seed),
            std::to_string(rounds)};
  }

  /// What that client must print.
  std::string local_drafts(int seed, int rounds) {
    std::ostringstream out;
    run_script(local.drafter, seed, rounds, out);
    return out.str();
  }

  ScratchFolder folder;
  TinyModel model;
  TestedDrafter local{model, DeviceKind::kCpu, [](DrafterSetup& setup) {
                        setup.drafter.inspect = false;
                        setup.runtime.batch_invariant = true;
                      }};
};

}  // namespace dspark::test
