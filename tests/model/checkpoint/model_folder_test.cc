#include "model/checkpoint/model_folder.h"

#include <gtest/gtest.h>

#include "base/mapped_file.h"
#include "tests/support/process.h"
#include "tests/support/refusal.h"
#include "tests/support/safetensors_writer.h"
#include "tests/support/tiny_model.h"

namespace dspark::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr std::array kVariables{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"};
constexpr const char* kCommit = "cf6b8244620e7ea4b0651d214f28e89eac75bed6";

/// An empty home folder, and no variable that moves the cache out of it.
class HubCache : public testing::Test {
 public:
  HubCache() {
    for (const char* name : kVariables) {
      if (const char* value = std::getenv(name)) saved_[name] = value;
      unsetenv(name);
    }
    setenv("HOME", home.path().c_str(), 1);
  }
  ~HubCache() override {
    for (const char* name : kVariables) unsetenv(name);
    for (const auto& [name, value] : saved_) setenv(name.c_str(), value.c_str(), 1);
  }

 protected:
  /// Makes a snapshot of org/`name`, and names it `ref` unless that is empty.
  fs::path add_snapshot(const std::string& name, const std::string& commit = kCommit,
                        const std::string& ref = "main") const {
    const fs::path repo = cache / ("models--org--" + name);
    if (!ref.empty()) home.write(repo / "refs" / ref, commit);
    fs::create_directories(repo / "snapshots" / commit);
    return repo / "snapshots" / commit;
  }

  /// As `hf download` leaves it.
  static void download(const fs::path& file, const fs::path& snapshot) {
    const fs::path blob = "../../blobs" / fs::path("blob of " + file.filename().string());
    fs::create_directories((snapshot / blob).parent_path());
    fs::copy_file(file, snapshot / blob);
    fs::create_symlink(blob, snapshot / file.filename());
  }

  ScratchFolder home;
  fs::path cache = home / ".cache/huggingface/hub";

 private:
  Environment saved_;
};

TEST_F(HubCache, GivesTheSnapshotOfARepoIdAndRevision) {
  const fs::path main = add_snapshot("K3");
  const fs::path tagged = add_snapshot("K3", "0123", "v1");
  EXPECT_EQ(find_model("org/K3"), main);
  EXPECT_EQ(find_model("org/K3@v1"), tagged);
  EXPECT_EQ(find_model("org/K3@0123"), tagged);
  EXPECT_EQ(find_model("~/.cache/huggingface/hub/models--org--K3"), main);
  EXPECT_TRUE(fs::equivalent(find_model("~/.cache/huggingface/hub/models--org--K3/"), main));
  for (const char* absent : {"org/K3@v2", "org/K3@", "org/K4"}) {
    EXPECT_THAT([&] { read_model_config(find_model(absent)); }, refuses_with(absent, cache.string(), "dspark-fetch"));
  }
}

TEST_F(HubCache, LosesToAFolderOfTheSameName) {
  add_snapshot("K3");
  fs::create_directories(home / "org/K3");
  EXPECT_EQ(find_model("org/K3", home.path()), home / "org/K3");
}

TEST_F(HubCache, GivesAPinnedDownloadButDoesNotChooseBetweenTwo) {
  const fs::path pinned = add_snapshot("K3", kCommit, "");
  EXPECT_EQ(find_model("org/K3"), pinned);
  add_snapshot("K3", "0123", "");
  EXPECT_THAT([] { find_model("org/K3"); }, refuses_with("2 revisions", "@COMMIT"));
}

TEST_F(HubCache, IsWhereTheFirstVariableSays) {
  for (const auto& [variable, place] : {std::pair{"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HF_HOME", "hub"},
                                        {"HUGGINGFACE_HUB_CACHE", "."},
                                        {"HF_HUB_CACHE", "."}}) {
    setenv(variable, fmt::format("~/{}", variable).c_str(), 1);
    cache = home / variable / place;
    const fs::path snapshot = add_snapshot("K3");
    EXPECT_EQ(find_model("org/K3"), snapshot.lexically_normal()) << variable;
  }
}

TEST_F(HubCache, AdviceReachesAShellAsTheWordsThatAreMeant) {
  cache = home / "Zoé's $(cache)";
  const std::string advice = download_advice(add_snapshot("K3"), "a b;.safetensors");
  const size_t start = advice.find('`') + 1;
  const Outcome words = run({"sh", "-c", "printf '<%s>' " + advice.substr(start, advice.rfind('`') - start)});
  EXPECT_EQ(words.out, fmt::format("<hf><download><org/K3><a b;.safetensors><--revision><{}><--cache-dir><{}>", kCommit,
                                   fs::canonical(cache).string()));
}

TEST_F(HubCache, AFileIsNotAModel) {
  EXPECT_THAT([&] { read_model_config(home.write("model.safetensors", "")); }, refuses_with("name the model's folder"));
}

TEST_F(HubCache, SeveralMissingShardsAreAskedForAtOnce) {
  TinyModel model;
  model.drafter_shards = 3;
  const SavedModel saved(model);
  const fs::path snapshot = add_snapshot("drafter");
  for (const char* file : {"config.json", "model.safetensors.index.json"}) download(saved.drafter() / file, snapshot);
  const fs::path experiment = home.write("e.yaml", "drafter: {path: org/drafter}\nruntime: {device: cpu}");
  const Outcome outcome =
      run({dspark_program(), "bench", experiment, "--set=bench.context=64"}, {{"LSAN_OPTIONS", "detect_leaks=0"}});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("model-00001-of-00003.safetensors and at least 2 more"));
  EXPECT_THAT(outcome.err, HasSubstr(fmt::format("`hf download org/drafter --revision {}`", kCommit)));
}

TEST_F(HubCache, ReplayAsksForEachFileThatItNeedsAndNoOther) {
  const TinyModel model;
  const SavedModel saved(model);
  const int64_t width = model.size("target_hidden_size") * model.size("num_target_layers");
  write_safetensors(home / "a.safetensors",
                    {{"token_ids", raw_tensor("I64", {20}, std::vector<int64_t>(20, 1))},
                     {"hidden_states", float_tensor(FloatType::kBf16, {20, width}, noise("taps", 20 * width, 1))}});
  const fs::path experiment = home.write("e.yaml", R"(
drafter: {path: org/drafter}
target: {path: org/target}
runtime: {device: cpu}
replay: {captures: a.safetensors, prompt_tokens: 4})");
  const auto replay = [&](const Argv& flags) {
    return run(Argv{dspark_program(), "replay", experiment} + flags, {{"LSAN_OPTIONS", "detect_leaks=0"}});
  };

  const fs::path drafter = add_snapshot("drafter");
  const fs::path target = add_snapshot("target");
  const auto expect_asked_for = [&](const fs::path& file, const char* repo, const fs::path& snapshot) {
    const Outcome outcome = replay({});
    EXPECT_EQ(outcome.status, 2) << outcome;
    EXPECT_THAT(outcome.err,
                HasSubstr(fmt::format("`hf download {} {} --revision {}`", repo, file.filename().string(), kCommit)));
    download(file, snapshot);
  };
  expect_asked_for(saved.drafter() / "config.json", "org/drafter", drafter);
  expect_asked_for(saved.drafter() / "model.safetensors", "org/drafter", drafter);
  expect_asked_for(saved.target() / "model.safetensors.index.json", "org/target", target);
  expect_asked_for(saved.target() / "model-00001-of-00002.safetensors", "org/target", target);

  ASSERT_EQ(replay({"--output", home / "cached"}).status, 0);
  ASSERT_EQ(replay({"--output", home / "plain", "--set", "drafter.path=" + saved.drafter().string(), "--set",
                    "target.path=" + saved.target().string()})
                .status,
            0);
  const MappedFile rounds(home / "cached/rounds.jsonl");
  EXPECT_THAT(rounds.text(), HasSubstr("drafts"));
  EXPECT_EQ(rounds.text(), MappedFile(home / "plain/rounds.jsonl").text());
}

}  // namespace
}  // namespace dspark::test
