#include <map>
#include <numeric>
#include <random>

#include "kernels/caller_gpu.h"
#include "kernels/devices.h"
#include "tests/support/devices.h"
#include "tests/support/gqa_config.h"
#include "tests/support/grid.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

constexpr int kBatch = 4;
constexpr int kDrafts = 7;
constexpr int kLongest = 380;
constexpr int kBlockTokens = 192;
constexpr int kTableWidth = 3;
constexpr int kBlocks = 2 * kBatch * kTableWidth + 1;
/// A step's taps, with their padding.
constexpr int kRows = 200;

/// An engine with a stream of its own, whose pool has gaps between its rows and is full of NaN at first.
class Caller {
 public:
  explicit Caller(DeviceKind kind)
      : device(kind == DeviceKind::kCpu ? make_cpu_device(1)
                                        : make_cuda_device(survey_gpus().gpus.front(), Seconds(60), KernelSet::kAuto)),
        bench(*device),
        stream(kind == DeviceKind::kCpu ? nullptr : stream_of(*device)) {}

  /// Layers take turns between two block tables.
  CachePool pool_for(const Drafter& drafter) {
    const std::vector<CacheLayerSpec> specs = drafter.cache_layers();
    CachePool pool{.blocks = kBlocks, .block_tokens = kBlockTokens, .head_stride = specs[0].row_bytes + 16};
    pool.token_stride = specs[0].heads * pool.head_stride;
    pool.block_stride = kBlockTokens * pool.token_stride + 48;
    layers_.clear();
    for (size_t layer = 0; layer < specs.size(); ++layer) {
      layers_.push_back(
          {bench.upload(std::vector<uint8_t>(kBlocks * pool.block_stride, 0xFF)).data, static_cast<int>(layer % 2)});
    }
    pool.layers = layers_;
    return pool;
  }

  std::unique_ptr<Device> device;
  Workbench bench;
  void* stream;

 private:
  std::vector<CachePool::Layer> layers_;
};

/// The inputs of one step but its taps, padded to kBatch requests.
struct Arrays {
  std::array<int64_t, kBatch> positions{-1, -1, -1, -1};
  std::array<int64_t, kBatch> seeds{};
  std::array<float, kBatch> temperatures{};
  std::array<int32_t, kBatch> rejected{};
  std::array<int32_t, kBatch> anchors{};
  std::array<int32_t, 2 * kBatch * kTableWidth> tables{};
  std::array<int32_t, kBatch + 2> row_starts{};
};

struct Outputs {
  std::array<int64_t, kBatch * kDrafts> tokens{};
  std::array<float, kBatch * kDrafts> confidence{};
  std::array<StepStatus, kBatch> status{};
};

/// What a target would do to a drafter: prompts in chunks beside rounds with random accepted counts, in a batch that
/// requests join and leave, and whose order changes. `extend` and `propose` say what must come of it.
class Script {
 public:
  Script(const TinyModel& model, Drafter& expecting, int steps)
      : arrays(steps), expected(steps), requests(steps), model_(model), expecting_(expecting), free_(kBlocks) {
    std::iota(free_.begin(), free_.end(), 0);
    for (int step = 0; step < steps; ++step) {
      while (active_.empty() || (active_.size() < kBatch && below(8) == 0)) join();
      std::ranges::shuffle(active_, random_);
      write(step);
      std::erase_if(active_, [&](const Active& active) {
        const bool leaves = active.request.length() + 50 > kLongest || below(60) == 0;
        if (leaves) free_.insert(free_.end(), active.blocks.begin(), active.blocks.end());
        return leaves;
      });
    }
  }

  static RequestOptions options_of(int name) {
    return {
        .temperature = name % 3 == 1 ? 1.0F : 0.0F, .seed = static_cast<uint64_t>(name), .reserve_tokens = kLongest};
  }

  std::vector<Arrays> arrays;
  std::vector<Bf16> taps;
  std::vector<Outputs> expected;
  /// The names of each step's.
  std::vector<std::vector<int>> requests;

 private:
  struct Active {
    int name = 0;
    Request request;
    int prompt = 0;
    std::vector<int32_t> blocks;
  };

  int below(int bound) { return static_cast<int>(random_() % bound); }

  void join() {
    std::ranges::shuffle(free_, random_);
    const auto taken = free_.end() - 2 * kTableWidth;
    active_.push_back({next_name_, expecting_.open(options_of(next_name_)), 1 + below(150), {taken, free_.end()}});
    free_.erase(taken, free_.end());
    ++next_name_;
  }

  void write(int step) {
    Arrays& a = arrays[step];
    const Prompt rows(model_, kRows, step);
    taps.insert(taps.end(), rows.values.begin(), rows.values.end());
    expected[step].status.fill(StepStatus::kSkipped);
    for (int r = 0; r < std::ssize(active_); ++r) {
      Active& active = active_[r];
      const int unread = active.prompt - active.request.length();
      const int count = unread > 0 ? std::min(unread, 1 + below(kRows / kBatch)) : 1 + kDrafts;
      requests[step].push_back(active.name);
      std::fill(a.row_starts.begin() + r + 1, a.row_starts.end(), a.row_starts[r] + count);
      a.positions[r] = active.request.length();
      a.rejected[r] = unread > 0 ? 0 : below(count);
      a.anchors[r] = unread > count ? -1 : below(model_.size("vocab_size"));
      a.temperatures[r] = options_of(active.name).temperature;
      a.seeds[r] = active.name;
      for (int i = 0; i < 2 * kTableWidth; ++i) a.tables[r * 2 * kTableWidth + i] = active.blocks[i];

      active.request.extend(rows.taps(a.row_starts[r], count - a.rejected[r]));
      if (a.anchors[r] < 0) continue;
      const Draft draft = propose_one(expecting_, active.request, a.anchors[r]);
      std::ranges::copy(draft.tokens, &expected[step].tokens[r * kDrafts]);
      std::ranges::copy(draft.confidence, &expected[step].confidence[r * kDrafts]);
      expected[step].status[r] = StepStatus::kDrafted;
    }
  }

  const TinyModel& model_;
  Drafter& expecting_;
  std::mt19937 random_{3};
  std::vector<int32_t> free_;
  std::vector<Active> active_;
  int next_name_ = 0;
};

enum class Mode : uint8_t { kOwnCache, kCallersCache, kCallersGraph };

class Stepping : public OnEachDevice {
 protected:
  static TestedDrafter start(const TinyModel& model, CacheFormat cache = CacheFormat::kBf16) {
    return {model, GetParam(), [&](DrafterSetup& setup) {
              setup.drafter.inspect = false;
              setup.drafter.kv_cache = cache;
              setup.runtime.batch_invariant = true;
              setup.runtime.prefill_rows = 80;
            }};
  }

  /// On arrays that lie on the device. The first tap comes in an array of its own.
  Step step_of(const Arrays* in, Matrix<Bf16> rows, Outputs* out, const DrafterInfo& info) {
    const auto count = static_cast<int>(info.tap_layers.size());
    taps_ = {Taps{rows.data, FloatType::kBf16, rows.rows, 1, info.tap_width, rows.stride},
             Taps{rows.data + info.tap_width, FloatType::kBf16, rows.rows, count - 1, info.tap_width, rows.stride}};
    tables_ = {BlockTable{in->tables.data(), kTableWidth, 2 * kTableWidth},
               BlockTable{in->tables.data() + kTableWidth, kTableWidth, 2 * kTableWidth}};
    return {.batch = kBatch,
            .taps = taps_,
            .row_starts = in->row_starts.data(),
            .rejected = in->rejected.data(),
            .positions = in->positions.data(),
            .anchors = in->anchors.data(),
            .block_tables = tables_,
            .temperatures = in->temperatures.data(),
            .seeds = in->seeds.data(),
            .tokens = out->tokens.data(),
            .confidence = out->confidence.data(),
            .status = out->status.data(),
            .stream = caller().stream};
  }

  /// Enqueues every step, and only then waits.
  std::vector<Outputs> play(const Script& script, Drafter& drafter, Mode mode) {
    Device& device = *caller().device;
    Workbench& bench = caller().bench;
    const auto steps = static_cast<int>(script.arrays.size());
    const Matrix<Arrays> arrays = bench.upload(script.arrays, steps);
    const Matrix<Bf16> taps = bench.upload(script.taps, steps * kRows);
    const Matrix<Outputs> outputs =
        bench.upload(std::vector(steps, Outputs{.status = {StepStatus::kSkipped, StepStatus::kSkipped,
                                                           StepStatus::kSkipped, StepStatus::kSkipped}}),
                     steps);
    const Matrix<Arrays> in = bench.arena().matrix<Arrays>(1, 1);
    const Matrix<Bf16> rows = bench.arena().matrix<Bf16>(kRows, taps.cols);
    const Matrix<Outputs> out = bench.arena().matrix<Outputs>(1, 1);
    if (mode != Mode::kOwnCache) drafter.bind_cache(caller().pool_for(drafter));
    Work graph;
    if (mode == Mode::kCallersGraph)
      graph = device.capture_graph([&] { drafter.step(step_of(in.data, rows, out.data, drafter.info())); });

    std::map<int, Request> open;
    for (int i = 0; i < steps; ++i) {
      // The inputs are overwritten in stream order, as an engine's are.
      device.copy(in, arrays.row_range({i, i + 1}));
      device.copy(rows, taps.row_range({i * kRows, (i + 1) * kRows}));
      if (graph) {
        graph();
        device.copy(outputs.row_range({i, i + 1}), out);
        continue;
      }
      const std::vector<int>& names = script.requests[i];
      Step step = step_of(in.data, rows.first_rows(script.arrays[i].row_starts.back()), outputs.row(i), drafter.info());
      step.batch = static_cast<int>(names.size());
      std::vector<const Request*> batch;
      if (mode == Mode::kOwnCache) {
        std::erase_if(open, [&](const auto& entry) { return std::ranges::count(names, entry.first) == 0; });
        for (const int name : names) {
          if (!open.contains(name)) open.emplace(name, drafter.open(Script::options_of(name)));
          batch.push_back(&open.at(name));
        }
        use_requests(step, batch);
      }
      drafter.step(step);
    }
    return bench.read(outputs);
  }

  static void use_requests(Step& step, std::span<const Request* const> batch) {
    step.requests = batch;
    step.block_tables = {};
    step.temperatures = nullptr;
    step.seeds = {};
  }

  void check(const TinyModel& model, CacheFormat cache, int steps) {
    TestedDrafter expecting = start(model, cache);
    const Script script(model, expecting.drafter, steps);
    TestedDrafter tested = start(model, cache);
    for (const Mode mode : {Mode::kOwnCache, Mode::kCallersCache, Mode::kCallersGraph}) {
      const std::vector<Outputs> outputs = play(script, tested.drafter, mode);
      for (int i = 0; i < steps; ++i) {
        SCOPED_TRACE(testing::Message() << "mode " << static_cast<int>(mode) << ", step " << i);
        ASSERT_EQ(outputs[i].status, script.expected[i].status);
        ASSERT_EQ(outputs[i].tokens, script.expected[i].tokens);
        ASSERT_EQ(outputs[i].confidence, script.expected[i].confidence);
      }
    }
  }

  /// One step that gives each request the prompt.
  Step prompt_step(Arrays arrays, const Prompt& prompt, int requests, Outputs*& out, const DrafterInfo& info) {
    std::vector<Bf16> rows;
    for (int r = 0; r < requests; ++r) {
      rows.insert(rows.end(), prompt.values.begin(), prompt.values.end());
      arrays.row_starts[r + 1] = (r + 1) * prompt.rows;
      arrays.anchors[r] = prompt.anchor;
    }
    Workbench& bench = caller().bench;
    out = bench.upload(std::vector<Outputs>(1)).data;
    Step step = step_of(bench.upload(std::vector{arrays}).data, bench.upload(rows, requests * prompt.rows), out, info);
    step.batch = requests;
    return step;
  }

  Outputs read(Outputs* out) { return caller().bench.read(Matrix<Outputs>{out, 1, 1}).front(); }
  Caller& caller() { return caller_ ? *caller_ : caller_.emplace(GetParam()); }

  TinyModel mla;

 private:
  std::optional<Caller> caller_;
  std::array<Taps, 2> taps_;
  std::array<BlockTable, 2> tables_;
};
DSPARK_ON_EACH_DEVICE(Stepping);

TEST_P(Stepping, GivesTheBitsOfExtendAndProposeForAThousandSteps) { check(mla, CacheFormat::kBf16, 1000); }

TEST_P(Stepping, DoesSoUnderWindowsAndWithAnFp8Cache) {
  const TinyModel gqa(Trainer::kSpeculators, sliding_layers("sfs", 40) + R"(, "draft_vocab_size": 77)");
  check(gqa, CacheFormat::kBf16, 150);
  check(gqa, CacheFormat::kFp8, 40);
  check(mla, CacheFormat::kFp8, 40);
}

// Only these widths take Hopper's attention, which reads the pool through tensor maps.
TEST_P(Stepping, DoesSoAtThePublishedHeadSizes) {
  const TinyModel wide(R"("kv_lora_rank": 512, "qk_rope_head_dim": 64, "num_hidden_layers": 2)");
  check(wide, CacheFormat::kBf16, 60);
  check(wide, CacheFormat::kFp8, 30);
  check(TinyModel(Trainer::kSpecForge, R"("head_dim": 128)"), CacheFormat::kBf16, 60);
}

TEST_P(Stepping, WritesTheLogitsThatItDrewFromToTheNamedRows) {
  TestedDrafter tested = start(mla);
  const Prompt prompt(mla, 20);
  const int vocabulary = mla.size("vocab_size");
  const Draft expected = draft_alone(tested.drafter, prompt, {.temperature = 0.5F, .seed = 9});
  tested.drafter.bind_cache(caller().pool_for(tested.drafter));

  Arrays arrays{.positions = {0, 0, 0}, .seeds = {9}, .temperatures = {0.5F}};
  std::iota(arrays.tables.begin(), arrays.tables.end(), 0);
  Outputs* out = nullptr;
  Step step = prompt_step(arrays, prompt, 3, out, tested.drafter.info());
  const Matrix<float> logits = caller().bench.arena().matrix<float>(kBatch * kDrafts, vocabulary);
  step.logits = logits.data;
  step.output_rows = caller().bench.upload(std::vector{2, 0, kBatch}).data;
  step.output_capacity = kBatch;
  tested.drafter.step(step);

  const Outputs outputs = read(out);
  EXPECT_THAT(expected.tokens, testing::ElementsAreArray(&outputs.tokens[2 * kDrafts], kDrafts));
  EXPECT_TRUE(has_probabilities(expected, caller().bench.read(logits.row_range({2 * kDrafts, 3 * kDrafts})), 0.5));
  EXPECT_EQ(std::ranges::count(caller().bench.read(logits.first_rows(kDrafts)), -INFINITY), kDrafts * (vocabulary - 1));
  EXPECT_THAT(caller().bench.read(logits.row_range({kDrafts, 2 * kDrafts})), testing::Each(0));
}

TEST_P(Stepping, ReportsWhatOnlyTheDeviceKnowsAndSparesTheOthers) {
  TestedDrafter tested = start(mla);
  const Prompt prompt(mla, 20);
  const Draft expected = draft_alone(tested.drafter, prompt);
  tested.drafter.bind_cache(caller().pool_for(tested.drafter));

  // Request 1 has a block that does not exist, 2 outgrows its table, and 3 follows rows that nobody wrote.
  Arrays arrays{.positions = {0, 0, kTableWidth * kBlockTokens - 22, 5}};
  std::iota(arrays.tables.begin(), arrays.tables.end(), 0);
  arrays.tables[2 * kTableWidth] = kBlocks;
  Outputs* out = nullptr;
  tested.drafter.step(prompt_step(arrays, prompt, 4, out, tested.drafter.info()));
  const Outputs outputs = read(out);
  using enum StepStatus;
  EXPECT_THAT(outputs.status, testing::ElementsAre(kDrafted, kNoRoom, kNoRoom, kNotFinite));
  std::vector<int64_t> tokens(expected.tokens.begin(), expected.tokens.end());
  tokens.resize(kBatch * kDrafts);
  EXPECT_THAT(outputs.tokens, testing::ElementsAreArray(tokens));
}

TEST_P(Stepping, SharesAndExtendsOnlyWhatHasBeenConfirmed) {
  TestedDrafter tested = start(mla);
  Drafter& drafter = tested.drafter;
  const Prompt prompt(mla, 140);
  const RequestOptions options{.reserve_tokens = 150, .page_keys = {{1, 1}, {2, 2}}};
  Request request = drafter.open(options);
  const std::array batch{&std::as_const(request)};
  Outputs* out = nullptr;
  Step step = prompt_step({.positions = {0}}, prompt, 1, out, drafter.info());
  use_requests(step, batch);
  step.anchors = {};
  drafter.step(step);

  EXPECT_EQ(drafter.open(options).length(), 0);
  EXPECT_THAT([&] { propose_one(drafter, request, 0); }, refuses_with("confirm"));
  EXPECT_THAT([&] { request.confirm(500); }, refuses_with("500 positions"));
  request.confirm(prompt.rows);
  EXPECT_EQ(drafter.open(options).length(), 128);
  EXPECT_TRUE(identical(propose_one(drafter, request, prompt.anchor), draft_alone(drafter, prompt)));
}

TEST_P(Stepping, RefusesWhatTheHostCanSeeToBeWrong) {
  TestedDrafter tested = start(mla);
  Drafter& drafter = tested.drafter;
  Outputs* out = nullptr;
  const Step good = prompt_step({.positions = {0}}, Prompt(mla, 3), 1, out, drafter.info());
  EXPECT_THAT([&] { drafter.step(good); }, refuses_with("a cache that is bound"));

  const CachePool pool = caller().pool_for(drafter);
  const auto binding = [&](const auto& change) {
    return [&, change] {
      CachePool changed = pool;
      change(changed);
      drafter.bind_cache(changed);
    };
  };
  EXPECT_THAT(binding([](CachePool& p) { p.block_tokens = 16; }), refuses_with("16 tokens", "multiple of 64"));
  EXPECT_THAT(binding([](CachePool& p) { p.layers = p.layers.first(1); }), refuses_with("1 layers"));
  EXPECT_THAT(binding([](CachePool& p) { p.block_stride /= 2; }), refuses_with("strides"));
  {
    const Request request = drafter.open();
    EXPECT_THAT([&] { drafter.bind_cache(pool); }, refuses_with("requests are open"));
  }
  drafter.bind_cache(pool);
  EXPECT_THAT([&] { drafter.open(); }, refuses_with("the cache is the caller's"));

  const auto stepping = [&](const auto& change) {
    return [&, change] {
      Step changed = good;
      change(changed);
      drafter.step(changed);
    };
  };
  EXPECT_THAT(stepping([](Step& s) { s.batch = kBatch + 1; }), refuses_with("max_batch"));
  EXPECT_THAT(stepping([](Step& s) { s.taps = s.taps.first(1); }), refuses_with("1 taps"));
  EXPECT_THAT(stepping([](Step& s) { s.block_tables = s.block_tables.first(1); }), refuses_with("names table 1"));
  EXPECT_THAT(stepping([](Step& s) { s.tokens = {}; }), refuses_with("no tokens"));
  EXPECT_THAT(stepping([](Step& s) { s.seeds = {}; }), refuses_with("no seeds"));
}

}  // namespace
}  // namespace dspark::test
