#include "pipelines/run_folder/run_folder.h"

#include <atomic>
#include <barrier>
#include <cmath>
#include <limits>
#include <thread>

#include "pipelines/run_folder/run_recorder.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

struct Deaf final : RunObserver {
  void on_step(std::int64_t /*step*/, const Metrics& /*metrics*/, std::span<const TrainedSample> /*samples*/) override {
  }
  void on_evaluation(std::int64_t /*step*/, const Metrics& /*metrics*/) override {}
  void on_row(std::int64_t /*step*/, const Metrics& /*metrics*/) override {}
  void on_warning(const std::string& /*text*/) override {}
};

TEST_CASE("a run claims only a new or empty folder") {
  const TempFolder root;
  const fs::path config = root / "config.yaml";
  {
    const RunFolder first(root.path(), "first");
    CHECK_THROWS_WITH(RunFolder(root.path(), "second"), ContainsSubstring("is in use by process"));
  }
  CHECK_THROWS_WITH(RunFolder(root.path(), "second"),
                    ContainsSubstring("never overwritten") && ContainsSubstring("run.dir="));
  CHECK_THROWS_WITH(RunFolder(config / "inside", "third"), ContainsSubstring("is not a folder"));
  CHECK(read_file(config) == "first");
}

TEST_CASE("of runs that start together, one gets the folder") {
  const TempFolder root;
  for (int round = 0; round < 20; ++round) {
    const fs::path path = root / std::to_string(round) / "run";
    std::atomic<int> winners = 0;
    std::atomic<int> refusals = 0;
    std::barrier start(4);
    std::vector<std::jthread> runs;
    runs.reserve(4);
    for (int run = 0; run < 4; ++run) {
      runs.emplace_back([&] {
        start.arrive_and_wait();
        try {
          const RunFolder folder(path, "config");
          ++winners;
        } catch (const InputError&) {
          ++refusals;
        }
      });
    }
    runs.clear();
    REQUIRE(winners == 1);
    REQUIRE(refusals == 3);
    REQUIRE(read_file(path / "config.yaml") == "config");
  }
}

TEST_CASE("a discarded run removes what it made and nothing else") {
  const TempFolder root;
  RunFolder(root / "runs/a", "").discard();
  CHECK(fs::is_empty(root.path()));

  RunFolder folder(root / "runs/a", "");
  write_file(root / "runs/a/notes.txt", "mine");
  folder.discard();
  CHECK(read_file(root / "runs/a/notes.txt") == "mine");
}

TEST_CASE("metrics are one valid object a step, and the first evaluation joins step 1") {
  const TempFolder root;
  const RunFolder folder(root.path(), "");
  Deaf next;
  RunRecorder recorder(folder, LogSamples::none, next);
  recorder.on_row(0, {{"eval/reward", 0.25}, {"eval/math/reward", 0.5}});
  recorder.on_row(1, {{"policy/loss", std::nan("")}, {"tokens/trained", 64}});
  recorder.on_row(2, {{"eval/reward", 1}, {"policy/loss", std::numeric_limits<double>::infinity()}});
  CHECK(read_file(folder.metrics()) ==
        R"({"step":1,"eval/initial_reward":0.25,"eval/math/initial_reward":0.5,"policy/loss":null,"tokens/trained":64}
{"step":2,"eval/reward":1.0,"policy/loss":null}
)");
  CHECK_FALSE(fs::exists(folder.samples()));
}

TEST_CASE("a rewind takes back later steps and torn lines, and a row that comes again is completed") {
  const TempFolder root;
  const RunFolder folder(root.path(), "");
  write_file(folder.metrics(), "{\"step\":1,\"a\":1.0}\n{\"step\":2,\"a\":2.0}\n{\"step\":3,\"a\":3.0}\n{\"step\":2");
  write_file(folder.samples(), "{\"step\":2}\n{\"step\":2}\n" + std::string(9, '\0') + "\n{\"step\":3}\n");
  Deaf next;
  RunRecorder recorder(folder, LogSamples::none, next);
  recorder.rewind(2, {});
  recorder.on_row(2, {{"a", 7}, {"eval/reward", 0.5}});
  CHECK(read_file(folder.metrics()) == "{\"step\":1,\"a\":1.0}\n{\"step\":2,\"a\":2.0,\"eval/reward\":0.5}\n");
  CHECK(read_file(folder.samples()) == "{\"step\":2}\n{\"step\":2}\n");
}

TEST_CASE("samples carry tokens only when asked") {
  const std::vector<TrainedSample> samples = {
      {.row = 3, .prompt = "a\n\xff", .response = {.tokens = {7}, .versions = {2}}}};
  for (const LogSamples mode : {LogSamples::text, LogSamples::tokens}) {
    const TempFolder root;
    const RunFolder folder(root.path(), "");
    Deaf next;
    RunRecorder(folder, mode, next).on_step(5, {}, samples);
    const std::string line = read_file(folder.samples());
    CHECK_THAT(line,
               ContainsSubstring(
                   "{\"step\":5,\"source\":\"train\",\"epoch\":0,\"row\":3,\"sample\":0,\"prompt\":\"a\\n\ufffd\""));
    CHECK((line.find(R"("versions":[2])") != std::string::npos) == (mode == LogSamples::tokens));
  }
}

}  // namespace
}  // namespace troupe::testing
