#include "pipelines/checkpoints/checkpoint_store.h"

#include <catch2/generators/catch_generators.hpp>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "engines/model/families/families.h"
#include "engines/model/layout.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "engines/support/random.h"
#include "pipelines/checkpoints/checkpoint_files.h"
#include "pipelines/checkpoints/checksum.h"
#include "tests/runs/checkpoints/folders.h"
#include "tests/runs/checkpoints/kill_point.h"

namespace troupe::testing {
namespace {

/// GPT-2, since its checkpoints hold some matrices transposed.
const ModelSource tiny_gpt2{.name = "small",
                            .files = {{"config.json", R"({"model_type": "gpt2", "vocab_size": 9, "n_positions": 8,
                                                      "n_embd": 6, "n_head": 2, "n_layer": 1})"}}};
const CheckpointModels models{.policy = tiny_gpt2, .critic = tiny_gpt2};

/// Values that follow from a seed, under names in the reverse of the model's order.
class SeededTensors final : public NamedTensors {
 public:
  SeededTensors(Head head, std::uint64_t seed)
      : slots_(ModelLayout(read_architecture(tiny_gpt2), head).slots()), seed_(seed) {
    std::ranges::reverse(slots_);
  }

  [[nodiscard]] Texts names() const override {
    Texts names;
    for (const TensorSlot& slot : slots_) names.push_back(slot.name);
    return names;
  }

  [[nodiscard]] TensorData read(const std::string& name) const override {
    if (on_read) on_read(name);
    const auto slot = std::ranges::find(slots_, name, &TensorSlot::name);
    const auto index = static_cast<std::uint64_t>(slot - slots_.begin());
    TensorData data{.shape = slot->shape};
    data.values.resize(slot->shape[0] * (slot->shape.size() == 2 ? slot->shape[1] : 1));
    for (std::uint64_t i = 0; i < data.values.size(); ++i) {
      data.values[i] = static_cast<float>(random_bits({seed_, index, i}) % 100'000);
    }
    return data;
  }

  std::function<void(const std::string&)> on_read;

 private:
  std::vector<TensorSlot> slots_;
  std::uint64_t seed_;
};

TrainerState trainer(Head head, std::int64_t seed) {
  return {.weights = std::make_shared<SeededTensors>(head, seed),
          .first_moments = std::make_shared<SeededTensors>(head, seed + 1),
          .second_moments = std::make_shared<SeededTensors>(head, seed + 2),
          .updates = seed};
}

Checkpoint checkpoint_of(std::int64_t step, const std::string& loop = "{}", bool critic = true) {
  Checkpoint checkpoint{.step = step, .policy = trainer(Head::policy, 10 * step), .loop = loop};
  if (critic) checkpoint.critic = trainer(Head::value, 10 * step + 5);
  return checkpoint;
}

bool equal(const NamedTensors& left, const NamedTensors& right) {
  return left.names() == right.names() && std::ranges::all_of(left.names(), [&](const std::string& name) {
           const TensorData first = left.read(name);
           const TensorData second = right.read(name);
           return first.shape == second.shape && first.values == second.values;
         });
}

bool equal(const TrainerState& left, const TrainerState& right) {
  return left.updates == right.updates && equal(*left.weights, *right.weights) &&
         equal(*left.first_moments, *right.first_moments) && equal(*left.second_moments, *right.second_moments);
}

struct StoreFixture {
  TempFolder root;
  fs::path path = root / "checkpoints";
  CheckpointStore store{path};

  void save(const Checkpoint& checkpoint, std::int64_t keep = 2) const {
    store.add(checkpoint.step, checkpoint.name,
              [&](const fs::path& draft) { write_checkpoint(draft, checkpoint, models, {{"note.json", "[]"}}); });
    store.rotate(keep);
  }

  /// As a resume does. Whatever it loads must be exactly what was saved.
  [[nodiscard]] Checkpoint load() const {
    CheckpointSearch search = store.search();
    REQUIRE(search.newest);
    store.tidy(search);
    Checkpoint loaded = read_checkpoint(*search.newest, models);
    const Checkpoint saved = checkpoint_of(loaded.step);
    REQUIRE(equal(loaded.policy, saved.policy));
    if (loaded.critic) REQUIRE(equal(*loaded.critic, *saved.critic));
    return loaded;
  }
};

TEST_CASE("the checksum is xxh128sum's") {
  CHECK(checksum_of("") == "99aa06d3014798d86001c324468d497f");
  CHECK(checksum_of("troupe") == "71698ef7b4dce30b6673611043649e53");
}

TEST_CASE_METHOD(StoreFixture, "a checkpoint comes back as it was, on any thread, even once it is rotated out") {
  save(checkpoint_of(7, R"({"ledger": 1})"));
  const Checkpoint loaded = load();
  CHECK(loaded.step == 7);
  CHECK(loaded.loop == R"({"ledger": 1})");
  REQUIRE(loaded.critic);

  save(checkpoint_of(8), 1);
  REQUIRE(names_in(path) == Texts{"step-000008"});
  std::atomic<int> matches = 0;
  {
    const auto compare = [&] { matches += equal(loaded.policy, checkpoint_of(7).policy) ? 1 : 0; };
    const std::jthread first(compare);
    const std::jthread second(compare);
  }
  CHECK(matches == 2);
}

TEST_CASE_METHOD(StoreFixture, "tensors are read once each and in order, and a save can be interrupted") {
  const auto weights = std::make_shared<SeededTensors>(Head::policy, 10);
  Checkpoint checkpoint = checkpoint_of(1);
  checkpoint.policy.weights = weights;
  Texts read;
  weights->on_read = [&](const std::string& name) { read.push_back(name); };
  save(checkpoint);
  CHECK(read == weights->names());

  std::stop_source stop;
  const InterruptScope scope(stop.get_token());
  weights->on_read = [&](const std::string& /*name*/) { stop.request_stop(); };
  checkpoint.step = 2;
  CHECK_THROWS_AS(save(checkpoint), Interrupted);
  CHECK(names_in(path) == Texts{"step-000001"});
}

TEST_CASE_METHOD(StoreFixture, "named checkpoints are never rotated out, and stay inside the folder") {
  for (std::int64_t step = 1; step <= 4; ++step) {
    Checkpoint checkpoint = checkpoint_of(step);
    save(checkpoint);
    checkpoint.name = step == 1 ? "../best one" : "";
    save(checkpoint);
  }
  CHECK(names_in(path) == Texts{"step-000001-.._best_one", "step-000003", "step-000004"});
  Checkpoint last = checkpoint_of(1'000'000);
  last.name = "last";
  save(last);
  CHECK(load().name == "last");
  CHECK(names_in(path).size() == 4);
}

TEST_CASE_METHOD(StoreFixture, "a kill at any system call of a save leaves the old checkpoint or the new one") {
  const std::int64_t next_step = GENERATE(1, 2);
  const Checkpoint next = checkpoint_of(next_step, "new", /*critic=*/false);
  save(checkpoint_of(1, "old", /*critic=*/false));
  fs::rename(path, root / "start");

  std::set<std::string> survivors;
  for (int call = 1;; ++call) {
    CAPTURE(next_step, call);
    fs::remove_all(path);
    fs::copy(root / "start", path, fs::copy_options::recursive | fs::copy_options::create_hard_links);
    int calls = 0;
    const Fate fate = kill_at_system_call([&] { save(next, 1); }, [&](SystemCall) { return ++calls == call; });
    if (fate == Fate::untraceable) SKIP("ptrace is not allowed here");
    REQUIRE(store.search().passed_over.empty());
    const std::string loop = load().loop;
    for (const std::string& name : names_in(path)) REQUIRE(name.starts_with("step-"));
    if (fate == Fate::finished) {
      CHECK(loop == "new");
      break;
    }
    survivors.insert(loop);
  }
  CHECK(survivors == std::set<std::string>{"new", "old"});
  CHECK(names_in(path).size() == 1);
}

TEST_CASE_METHOD(StoreFixture, "where folders cannot be swapped, a kill between the two renames loses nothing") {
  save(checkpoint_of(1, "old"));
  fs::rename(path / "step-000001", root / "old");
  const bool second_rename = GENERATE(false, true);
  if (second_rename) save(checkpoint_of(1, "new"));
  fs::rename(root / "old", path / ".old-step-000001");
  CHECK(load().loop == (second_rename ? "new" : "old"));
  CHECK(names_in(path) == Texts{"step-000001"});
}

TEST_CASE_METHOD(StoreFixture, "a write that fails at any size names its file and leaves the earlier checkpoint") {
  save(checkpoint_of(1), 1);
  const auto before = contents_of(path);
  const Checkpoint next = checkpoint_of(GENERATE(1, 2), std::string(6000, ' '));
  REQUIRE(std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_FSIZE, &usual) == 0);
  for (rlim_t bytes = 0; bytes < 6000; bytes += 250) {
    const rlimit small{.rlim_cur = bytes, .rlim_max = usual.rlim_max};
    std::string message;
    ::setrlimit(RLIMIT_FSIZE, &small);
    try {
      save(next, 1);
    } catch (const std::system_error& error) {
      message = error.what();
    }
    ::setrlimit(RLIMIT_FSIZE, &usual);
    REQUIRE_THAT(message, ContainsSubstring("step-00000") && ContainsSubstring(": cannot be written: File too large"));
    REQUIRE(contents_of(path) == before);
  }
}

TEST_CASE_METHOD(StoreFixture, "any file that is removed, shortened, lengthened or altered is named") {
  save(checkpoint_of(1));
  save(checkpoint_of(2));
  const fs::path newest = path / "step-000002";
  const auto files = contents_of(newest);
  REQUIRE(files.size() == 11);
  for (const auto& [file, content] : files) {
    Texts versions = {"", content.substr(0, content.size() / 2), content.substr(0, content.size() - 1), content + "\n"};
    for (const std::size_t place : {std::size_t{0}, content.size() / 3, content.size() - 1}) {
      versions.emplace_back(content)[place] ^= 1;
    }
    fs::remove(newest / file);
    for (std::size_t i = 0; i <= versions.size(); ++i) {
      CAPTURE(file, i);
      const CheckpointSearch search = store.search();
      REQUIRE(search.newest->manifest.step == 1);
      REQUIRE(search.passed_over.size() == 1);
      REQUIRE(search.passed_over.front().problem.starts_with(file + " "));
      std::ofstream(newest / file) << (i < versions.size() ? versions[i] : content);
    }
  }
  CHECK(load().step == 2);
}

TEST_CASE_METHOD(StoreFixture, "a damaged checkpoint is set aside, and does not count as kept") {
  save(checkpoint_of(1));
  for (int round = 0; round < 2; ++round) {
    save(checkpoint_of(9));
    fs::remove(path / "step-000009/loop.json");
    CHECK(load().step == 1);
  }
  save(checkpoint_of(2), 1);
  CHECK(names_in(path) == Texts{"damaged-step-000009", "damaged-step-000009.2", "step-000002"});
}

TEST_CASE_METHOD(StoreFixture, "a bit that flips in the format's number is damage, and no newer format") {
  save(checkpoint_of(1));
  save(checkpoint_of(2));
  std::string manifest = read_file(path / "step-000002/manifest.json");
  manifest.replace(manifest.find("\"format\": 1"), 11, "\"format\": 3");
  write_file(path / "step-000002/manifest.json", manifest);
  CHECK(load().step == 1);
}

TEST_CASE_METHOD(StoreFixture, "a newer format is refused by name, and not passed over") {
  save(checkpoint_of(1));
  save(checkpoint_of(2));
  write_file(path / "step-000002/manifest.json", R"({"format": 2})");
  CHECK_THROWS_AS(store.search(), InputError);
  CHECK_THROWS_WITH(store.search(), ContainsSubstring("step-000002: has checkpoint format 2"));
}

}  // namespace
}  // namespace troupe::testing
