#include "runtime/target/target.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/json.h"
#include "runtime/engine/errors.h"
#include "tests/support/config_text.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/refusal.h"
#include "tests/support/thread_ranks.h"
#include "tests/support/tiny_target.h"

namespace dspark::test {
namespace {

using Logits = std::vector<float>;

/// Logits have a deviation of 1. Two roundings to bf16 of the same model lie within this.
constexpr double kRounding = 0.1;

std::vector<int32_t> some_tokens(int count) {
  std::vector<int32_t> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<int32_t>(random_bits(1, i) % 261);
  return tokens;
}

double distance(const Logits& first, const Logits& second) {
  EXPECT_EQ(first.size(), second.size());
  return std::transform_reduce(
      first.begin(), first.end(), second.begin(), 0.0, [](double a, double b) { return std::max(a, b); },
      [](double a, double b) { return std::isfinite(a - b) ? std::abs(a - b) : INFINITY; });
}

/// After 70 tokens that come as a prompt, in pieces of this length, and 3 that are decoded.
Logits logits_of(Target& target, int piece = 70) {
  const std::vector<int32_t> tokens = some_tokens(73);
  const int request = target.open(80, 0).value();
  for (int first = 0; first < 70; first += piece) {
    target.prefill({{{request, std::span(tokens).subspan(first, std::min(piece, 70 - first))}}});
    target.read();
  }
  Logits logits;
  for (int i = 70; i < 73; ++i) {
    target.feed(request, tokens[i], {});
    target.verify({{{request, 0}}});
    logits = target.read().replies.front().logits;
  }
  target.close(request);
  return logits;
}

class TargetTest : public OnEachDevice {
 protected:
  using Adjust = std::function<void(TargetSetup&)>;

  static TargetSetup setup_of(const SavedTarget& saved, const Adjust& adjust = {}) {
    TargetSetup setup = saved.setup(GetParam());
    if (adjust) adjust(setup);
    return setup;
  }

  Logits run(const TinyTarget& model, const Adjust& adjust = {}) {
    const SavedTarget saved(model);
    Target target(setup_of(saved, adjust), world);
    return logits_of(target);
  }

  SoloCommunicator world;
};

void compose(TargetSetup& setup) { setup.options.forget_gate = ForgetGate::kComposed; }
void quantise(TargetSetup& setup) { setup.options.weights = TargetWeights::kFp8; }

TEST_P(TargetTest, TakesAPromptInAnyPieces) {
  for (const bool invariant : {false, true}) {
    const SavedTarget saved{TinyTarget()};
    Target target(setup_of(saved, [&](TargetSetup& setup) { setup.runtime.batch_invariant = invariant; }), world);
    const Logits whole = logits_of(target);
    for (const int piece : {1, 2, 16, 17, 64}) {
      EXPECT_LE(distance(logits_of(target, piece), whole), invariant ? 0 : kRounding) << piece;
    }
  }
}

TEST_P(TargetTest, ReadsEveryTensor) {
  for (const char* changes : {"", TinyTarget::kLinear}) {
    const TinyTarget model(changes);
    const Logits original = run(model);
    ASSERT_EQ(run(model), original);
    for (const auto& [name, tensor] : model.tensors) {
      // The first mixture has one candidate, and a bias cannot change a choice of all the experts.
      if (name.starts_with("model.layers.0.self_attention_res") || name.ends_with("correction_bias")) continue;
      TinyTarget changed = model;
      changed.tensors[name].scale(-1.5);
      EXPECT_GT(distance(run(changed), original), 0) << name;
    }
  }
}

TEST_P(TargetTest, ComposesTheForgetGateFromBothFactors) {
  TinyTarget model;
  Logits before = run(model, compose);
  EXPECT_LE(distance(before, run(model)), kRounding);
  for (const char* factor : {"f_a_proj", "f_b_proj"}) {
    model.tensors.at(fmt::format("model.layers.0.self_attn.{}.weight", factor)).scale(-3);
    const Logits after = run(model, compose);
    EXPECT_GT(distance(after, before), 3 * kRounding) << factor;
    before = after;
  }
}

TEST_P(TargetTest, StaysCloseInFp8) {
  for (const char* changes : {"", TinyTarget::kLinear}) {
    // E4M3 is 16 times as coarse as bf16, but only attention's projections have it.
    const double moved = distance(run(TinyTarget(changes), quantise), run(TinyTarget(changes)));
    EXPECT_GT(moved, 0);
    EXPECT_LT(moved, 8 * kRounding);
  }
}

TEST_P(TargetTest, GivesTheSameLogitsWithGatesOverlappedOrInTurn) {
  const auto both = [](TargetSetup& setup) {
    compose(setup);
    quantise(setup);
  };
  for (const char* changes : {"", TinyTarget::kLinear}) {
    const TinyTarget model(changes);
    for (const auto adjust : {+[](TargetSetup&) {}, compose, quantise, +both}) {
      const auto with_overlap = [&](bool overlap) {
        return run(model, [&](TargetSetup& setup) {
          adjust(setup);
          setup.options.overlap_gates = overlap;
        });
      };
      // A norm that quantises skips the rounding to bf16, so a few of its quantised values are one step from the
      // quantiser's.
      const bool fp8 = adjust == quantise || adjust == +both;
      EXPECT_LE(distance(with_overlap(true), with_overlap(false)), fp8 ? 4 * kRounding : 0);
    }
  }
}

TEST_P(TargetTest, RunsRandomWeightsFromAConfigAlone) {
  TinyTarget model;
  model.tensors.clear();
  const Logits logits = run(model, [](TargetSetup& setup) { setup.options.random_weights = true; });
  EXPECT_GT(std::ranges::max(logits), std::ranges::min(logits));
}

TEST_P(TargetTest, AdmitsOnlyWhatTheBatchAndTheCacheHold) {
  const SavedTarget saved{TinyTarget()};
  Target target(setup_of(saved, [](TargetSetup& setup) { setup.runtime.cache_tokens = 384; }), world);
  const int first = target.open(256, 0).value();
  EXPECT_FALSE(target.open(129, 0));
  target.close(first);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(target.open(1, 0));
  EXPECT_FALSE(target.open(1, 0));
}

TEST_P(TargetTest, ARequestThatOverflowsLeavesNothingBehind) {
  TinyTarget model;
  const Logits healthy = run(model);
  const std::vector<int32_t> tokens(80, 260);
  ASSERT_EQ(std::ranges::count(some_tokens(73), 260), 0);
  std::fill_n(model.tensors.at("model.embed_tokens.weight").values.end() - 44, 44, 3e38F);

  const SavedTarget saved(model);
  Target target(setup_of(saved), world);
  const int request = target.open(128, 0).value();
  target.prefill({{{request, tokens}}});
  EXPECT_THROW(target.read(), NonFiniteLogits);
  target.close(request);
  EXPECT_EQ(logits_of(target), healthy);
}

DSPARK_ON_EACH_DEVICE(TargetTest);

class TargetOnCuda : public testing::Test {
 protected:
  void SetUp() override { need_gpu(); }
};

TEST_F(TargetOnCuda, MatchesTheCpuWithDenseLayers) {
  for (const char* changes : {R"("hidden_size": 44)", TinyTarget::kLinear}) {
    const SavedTarget saved{TinyTarget(fmt::format(R"("num_experts": null, {})", changes))};
    SoloCommunicator world;
    Target gpu(saved.setup(DeviceKind::kCuda), world);
    Target cpu(saved.setup(DeviceKind::kCpu), world);
    EXPECT_LE(distance(logits_of(gpu), logits_of(cpu)), kRounding);
  }
}

TEST(TargetRanks, MatchOneThoughNothingDivides) {
  for (const char* changes : {"", TinyTarget::kLinear}) {
    const SavedTarget saved{TinyTarget(changes)};
    for (const auto adjust : {+[](TargetSetup&) {}, compose, quantise}) {
      TargetSetup setup = saved.setup(DeviceKind::kCpu);
      adjust(setup);
      SoloCommunicator solo;
      Target alone(setup, solo);
      std::array<Logits, 3> logits;
      run_as_ranks(3, [&](Communicator& world) {
        Target shard(setup, world);
        logits.at(world.rank()) = logits_of(shard);
      });
      // An FP8 input's scale covers only the rank's own heads.
      EXPECT_LE(distance(logits[0], logits_of(alone)), adjust == quantise ? 8 * kRounding : kRounding);
      EXPECT_EQ(logits[1], logits[0]);
      EXPECT_EQ(logits[2], logits[0]);
    }
  }
}

TEST(TargetRanks, AreNoMoreThanTheHeads) {
  const SavedTarget saved{TinyTarget()};
  EXPECT_THAT([&] { TargetSpec(saved.setup(DeviceKind::kCpu), read_target_config(saved.path()), {0, 4}); },
              refuses_with("3 attention heads, too few for 4 ranks"));
}

class TargetFiles : public testing::Test {
 protected:
  Logits load_and_run() {
    const SavedTarget saved(model);
    Target target(saved.setup(DeviceKind::kCpu), world);
    return logits_of(target);
  }
  void rename(const std::string& from, const std::string& to) {
    model.tensors[to] = model.tensors.at(from);
    model.tensors.erase(from);
  }

  TinyTarget model;
  SoloCommunicator world;
};

TEST_F(TargetFiles, LoadAsOtherWritersSaveThem) {
  const Logits original = load_and_run();
  for (const char* name : {"gate_proj", "up_proj", "down_proj"}) {
    rename(fmt::format("model.layers.0.mlp.{}.weight", name),
           fmt::format("model.layers.0.block_sparse_moe.{}.weight", name));
  }
  TinyTensor& rates = model.tensors.at("model.layers.0.self_attn.A_log");
  rates.shape = {128};
  rates.values.resize(128);
  model.tensors["vision_tower.encoder.final_layernorm.weight"] =
      model.tensors["mm_projector.proj.0.weight"] = {{1}, {1}};
  EXPECT_EQ(load_and_run(), original);
}

TEST_F(TargetFiles, AreRefusedByName) {
  const TinyTarget intact = model;
  const std::string expert = "model.layers.1.block_sparse_moe.experts.3.w2";
  rename(expert + ".weight", expert + ".bias");
  EXPECT_THAT([&] { load_and_run(); }, refuses_with(expert + ".weight is missing"));
  model.tensors[expert + ".weight"] = intact.tensors.at(expert + ".weight");
  EXPECT_THAT([&] { load_and_run(); }, refuses_with("holds " + expert + ".bias"));

  model = intact;
  model.tensors.at("model.layers.2.self_attn.k_conv1d.weight").shape = {80, 4, 1};
  EXPECT_THAT([&] { load_and_run(); }, refuses_with("k_conv1d.weight has shape [80, 4, 1]", "[80, 1, 4]"));
}

TEST_F(TargetFiles, AreRefusedForAnExpertThatTheConfigLacks) {
  for (const char* stray : {"experts.99.w1.weight", "experts.gate_up_proj.weight"}) {
    model = TinyTarget();
    model.tensors[fmt::format("model.layers.1.block_sparse_moe.{}", stray)] = {{1}, {1}};
    EXPECT_THAT([&] { load_and_run(); }, refuses_with("holds", stray));
  }
}

TEST(TargetExperts, AreNotQuantisedOnTheQuiet) {
  TinyTarget model;
  const auto packed =
      JsonValue::read(source_dir() / "configs/kimi-k3/config.json")["text_config"]["quantization_config"];
  model.config = with_changes(model.config, R"("quantization_config": )" + packed.raw().dump());
  const SavedTarget saved{model};
  SoloCommunicator world;
  EXPECT_THAT([&] { return Target(saved.setup(DeviceKind::kCpu), world).engine().cache_tokens(); },
              refuses_with("experts.0.w1.weight is not stored as MXFP4"));
}

TEST_F(TargetFiles, AreRefusedForANaNInFp32Too) {
  TinyTensor& bias = model.tensors.at("model.layers.2.self_attn.dt_bias");
  bias.type = FloatType::kF32;
  bias.values[7] = NAN;
  EXPECT_THAT([&] { load_and_run(); }, refuses_with("layers.2.self_attn.dt_bias holds a NaN"));
}

}  // namespace
}  // namespace dspark::test
