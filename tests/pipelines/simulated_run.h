#pragma once

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "engines/inference/sampling_loop.h"
#include "engines/support/random.h"
#include "pipelines/rl.h"
#include "tests/helpers/scripted_engines.h"

/// The RL pipeline on one thread, with a seeded choice of which role acts next.
namespace troupe::simulated {

/// What outlives a process: the run's settings, its logs and its checkpoints.
struct Folder final : RunObserver {
  RlSettings settings{.steps = 8, .rollout = {.prompts_per_step = 3, .samples_per_prompt = 2, .max_new_tokens = 8}};
  RunData data{.train = std::make_shared<scripted::Prompts>(10)};
  bool has_critic = false;
  std::function<double(const std::string& response)> reward = [](const std::string& text) { return std::stod(text); };

  std::vector<Checkpoint> checkpoints;
  std::vector<std::vector<TrainedSample>> steps;
  std::map<std::int64_t, Metrics> rows;
  std::int64_t reopened_row = -1;  ///< The checkpoint's row, which may come again with its evaluation.
  std::vector<std::int64_t> evaluations;
  std::vector<std::string> warnings;

  void add_evaluation(std::int64_t every) {
    settings.eval = {.every = every, .max_new_tokens = 8};
    data.eval = {{.name = "held_out", .prompts = std::make_shared<scripted::Prompts>(2)}};
  }

  DriverStart rewind() {
    const std::int64_t step = checkpoints.empty() ? 0 : checkpoints.back().step;
    REQUIRE(std::ssize(steps) >= step);
    steps.resize(step);
    rows.erase(step == 0 ? rows.begin() : rows.upper_bound(step), rows.end());
    reopened_row = step;
    if (checkpoints.empty()) return {.saves = true};
    return {.saves = true, .from = checkpoints.back()};
  }

  void on_step(std::int64_t step, const Metrics& /*metrics*/, std::span<const TrainedSample> samples) override {
    REQUIRE(step == std::ssize(steps) + 1);
    steps.emplace_back(samples.begin(), samples.end());
  }
  void on_row(std::int64_t step, const Metrics& metrics) override {
    if (std::exchange(reopened_row, -1) == step) rows.erase(step);
    REQUIRE((rows.empty() ? step <= 1 : step == rows.rbegin()->first + 1));
    rows[step] = metrics;
  }
  void on_evaluation(std::int64_t step, const Metrics& /*metrics*/) override { evaluations.push_back(step); }
  void on_warning(const std::string& text) override { warnings.push_back(text); }
};

/// One process. Its trainers' one weight is a hash of every batch and rate that they were given, and tokens repeat it.
class Launch final : public Roles {
 public:
  Launch(Folder& folder, std::uint64_t timing)
      : driver(folder.settings, folder.data, folder.has_critic, folder, folder.rewind()),
        folder_(&folder),
        timing_(timing),
        random_(timing) {
    engine->length = [](Token row, std::uint64_t seed) { return 1 + (seed / 10 + row) % 10; };
    engine->groups_per_step = 1 + timing % 4;
  }

  [[nodiscard]] bool done() const { return task_ && task_->done(); }

  /// Returns false if no role that is not frozen has anything to do.
  bool act() {
    if (!task_) {
      task_.emplace(driver.run(*this)).start();
      return true;
    }
    if (sampler_.can_advance() && !std::exchange(decoding_, true))
      queues_["generator"].emplace_back([this] { decode(); });
    std::vector<std::deque<std::function<void()>>*> ready;
    for (auto& [role, queue] : queues_) {
      const std::uint64_t speed = 1U << (random_bits({timing_, static_cast<std::uint64_t>(role[0])}) % 5);
      if (!queue.empty() && !frozen.contains(role)) ready.insert(ready.end(), speed, &queue);
    }
    if (ready.empty()) return false;
    auto& queue = *ready[random_() % ready.size()];
    if (&queue == &queues_["reward"] || &queue == &queues_["environment"])
      std::swap(queue.front(), queue[random_() % queue.size()]);
    const std::function<void()> job = std::move(queue.front());
    queue.pop_front();
    job();
    return true;
  }

  void run_until(const std::function<bool()>& condition) {
    while (!done() && !condition()) {
      if (!act()) FAIL("the run hangs, " + driver.status().activity);
    }
  }
  void run_to_step(std::int64_t step) {
    run_until([&] { return driver.weights().tensors && driver.weights().version >= step; });
  }
  void run_to_end() {
    run_until([] { return false; });
    flush_rows();
  }

  void flush_rows() {
    TrainResult ignored;
    driver.complete(ignored);
  }
  void run_until_idle() {
    while (!done() && act()) continue;
  }

  CommandReply steer(const Command& command) { return driver.steer(*this, command); }

  RlPipeline driver;
  std::shared_ptr<scripted::Generator> engine = std::make_shared<scripted::Generator>();
  std::set<std::string> frozen;
  std::string announced;
  std::int64_t sampled_tokens = 0;
  std::set<std::vector<Token>> trained_prompts;
  std::shared_ptr<const NamedTensors> broken_weights;  ///< If set, what the trainers' states hold.

 private:
  struct Model {
    std::uint64_t weight = 0;
    std::uint64_t gradient = 0;
    [[nodiscard]] std::shared_ptr<const NamedTensors> tensors() const {
      return std::make_shared<scripted::Weights>(static_cast<int>(weight));
    }
  };

  template <class Job, class Answer = std::invoke_result_t<Job>>
  Reply<Answer> ask(const std::string& role, const Job& job) {
    Reply<Answer> reply;
    queues_[role].emplace_back([reply, job] { reply.deliver(job()); });
    return reply;
  }

  static std::string role_of(Trainer trainer) { return trainer == Trainer::critic ? "critic" : "policy"; }

  void decode() {
    decoding_ = false;
    SamplingLoop::Slice slice = sampler_.advance();
    sampled_tokens = sampler_.usage().sampled_tokens;
    for (SampledGroup& group : slice.finished) {
      const Reply<SampledGroup> reply = sampling_.at(group.id);
      sampling_.erase(group.id);
      reply.deliver(std::move(group));
    }
  }

  Reply<SampledGroup> generate(GenerateRequest request) override {
    const auto [entry, is_new] = sampling_.try_emplace(request.sample.id);
    REQUIRE(is_new);
    queues_["generator"].emplace_back([this, request] { sampler_.add(request); });
    return entry->second;
  }
  Reply<PartialGroups> partial_groups() override {
    return ask("actor", [this] { return PartialGroups{sampler_.partial_groups()}; });
  }
  Reply<GeneratorUsage> generator_usage() override {
    return ask("actor", [this] { return sampler_.usage(); });
  }
  void publish(const WeightSnapshot& weights) override {
    queues_["broadcaster"].emplace_back([this, weights] { sampler_.install(weights); });
  }
  Reply<GroupScores> score(ScoreRequest request) override {
    return ask("reward", [this, request] {
      GroupScores group;
      for (const std::string& text : request.responses) group.scores.push_back({.reward = folder_->reward(text)});
      return group;
    });
  }
  Reply<ForwardResult> forward(Trainer trainer, ForwardRequest request) override {
    return ask(role_of(trainer), [batch = std::move(request.batch)] {
      ForwardResult result;
      for (const TrainingGroup& group : batch.groups) {
        for (const TrainingResponse& response : group.responses) result.outputs.emplace_back(response.tokens.size());
      }
      return result;
    });
  }
  Reply<AccumulateResult> accumulate(Trainer trainer, AccumulateRequest request) override {
    for (const TrainingGroup& group : request.batch.groups) trained_prompts.insert(group.prompt);
    return ask(role_of(trainer), [&model = models_[trainer], request] {
      model.gradient = random_bits({model.gradient, request.batch.groups.size()});
      for (const TrainingGroup& group : request.batch.groups) {
        for (const TrainingResponse& response : group.responses) {
          for (const Token token : response.tokens) {
            model.gradient = random_bits({model.gradient, static_cast<std::uint64_t>(token + group.prompt[0])});
          }
        }
      }
      return AccumulateResult{};
    });
  }
  Reply<StepResult> step(Trainer trainer, const StepRequest& /*request*/) override {
    return ask(role_of(trainer), [&model = models_[trainer]] {
      model = {.weight = random_bits({model.weight, model.gradient}) % 1'000'000};
      return StepResult{.applied = true};
    });
  }
  Reply<TrainerState> state(Trainer trainer, StateRequest /*request*/) override {
    return ask(role_of(trainer), [this, trainer] {
      return TrainerState{.weights = broken_weights ? broken_weights : models_[trainer].tensors()};
    });
  }
  Reply<Done> restore(Trainer trainer, TrainerState state) override {
    return ask(role_of(trainer), [&model = models_[trainer], state] {
      model = {.weight = static_cast<std::uint64_t>(scripted::updates_of({.tensors = state.weights}))};
      return Done{};
    });
  }
  Reply<WeightSnapshot> snapshot(SnapshotRequest request) override {
    return ask("policy", [this, version = request.version] {
      return WeightSnapshot{version, models_[Trainer::policy].tensors()};
    });
  }
  Reply<Done> save(Checkpoint checkpoint) override {
    REQUIRE(queues_["saver"].empty());
    REQUIRE((checkpoint.step == 1 || folder_->rows.contains(checkpoint.step - 1)));
    return ask("saver", [this, checkpoint] {
      scripted::updates_of({.tensors = checkpoint.policy.weights});
      folder_->checkpoints.push_back(checkpoint);
      return Done{};
    });
  }
  Reply<Done> in_background(std::function<void()> job) override {
    return ask("environment", [job] {
      job();
      return Done{};
    });
  }
  void announce(const char* state) override { announced = state; }

  Folder* folder_;
  std::uint64_t timing_;
  std::mt19937_64 random_;
  std::map<std::string, std::deque<std::function<void()>>> queues_;
  std::map<Trainer, Model> models_;
  SamplingLoop sampler_{engine};
  bool decoding_ = false;
  std::map<std::uint64_t, Reply<SampledGroup>> sampling_;
  std::optional<Task<>> task_;
};

/// Stops, fails and kills the run at random moments until it is done. Returns its last weight. A run that
/// takes more events needs a higher `pace`.
inline int run_through_faults(Folder& folder, std::uint64_t seed,
                              const std::function<void(std::uint64_t)>& between = {}, std::uint64_t pace = 1) {
  for (std::uint64_t launches = 0;; ++launches) {
    const std::uint64_t fate = random_bits({seed, launches});
    if (between && launches < 8) between(fate / 7);
    Launch launch(folder, fate);
    std::uint64_t events = launches < 8 ? fate / 3 % (150 * pace) : std::numeric_limits<std::uint64_t>::max();
    launch.run_until([&] { return events-- == 0; });
    if (!launch.done() && fate % 3 == 0) {
      REQUIRE(launch.steer({.action = Action::stop}).accepted);
      launch.run_to_end();
      if (!folder.steps.empty()) REQUIRE(folder.checkpoints.back().step == std::ssize(folder.steps));
    }
    if (fate % 3 == 1) launch.flush_rows();
    if (launch.done() && !launch.driver.stopped() && launches >= (between ? 8U : 0U)) {
      return scripted::updates_of(launch.driver.weights());
    }
  }
}

/// Every position of the prompt order is trained, filtered or still in the last checkpoint, and only one of these.
inline void check_history(const Folder& folder) {
  const RlSettings& settings = folder.settings;
  REQUIRE(std::ssize(folder.steps) == settings.steps);
  const auto prompts = static_cast<std::int64_t>(folder.data.train->size());
  std::set<GroupId> trained;
  std::int64_t filtered = 0;
  for (std::int64_t step = 1; step <= settings.steps; ++step) {
    const Metrics& row = folder.rows.at(step);
    if (settings.rollout.filter_uniform) {
      filtered += std::lround(row.at("groups/filtered"));
      REQUIRE(row.at("reward/uniform_fraction") == 0.0);
    }
    REQUIRE(std::ssize(folder.steps[step - 1]) == 2 * settings.rollout.prompts_per_step);
    for (const TrainedSample& sample : folder.steps[step - 1]) {
      if (sample.sample == 0) REQUIRE(trained.insert({sample.epoch, sample.row}).second);
      REQUIRE(std::ranges::is_sorted(sample.response.versions));
    }
  }
  const LoopState last = read_loop_state(folder.checkpoints.back().loop, settings.steps, settings, prompts);
  REQUIRE(last.rollouts.ledger.untrained.empty());
  REQUIRE(last.rollouts.ledger.next_position == std::ssize(trained) + filtered);
  const PromptOrder order{.rows = prompts, .seed = settings.seed};
  for (std::int64_t position = 0; position < last.rollouts.ledger.next_position; ++position) {
    trained.erase(order.at(position));
  }
  REQUIRE(trained.empty());
}

}  // namespace troupe::simulated
