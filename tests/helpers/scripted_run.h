#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "actors/runtime/live_run.h"
#include "engines/support/random.h"
#include "pipelines/deploy/inline_deployment.h"
#include "pipelines/deploy/run_driver.h"
#include "pipelines/rl.h"
#include "tests/helpers/scripted_engines.h"

namespace troupe::scripted {

/// A small run on scripted engines, and all that it reported.
struct Run final : RunObserver {
  struct Step {
    std::int64_t number = 0;
    Metrics metrics;
    std::vector<TrainedSample> samples;
  };

  RlSettings settings{.steps = 6, .rollout = {.prompts_per_step = 3, .samples_per_prompt = 2}};
  RunData data{.train = std::make_shared<Prompts>(10)};
  std::shared_ptr<Generator> generator = std::make_shared<Generator>();
  std::shared_ptr<Scorer> reward = std::make_shared<Scorer>();
  std::shared_ptr<Trainer> policy = std::make_shared<Trainer>("policy");
  std::shared_ptr<Trainer> critic;
  /// For every engine call, and for "observer/step", ".../evaluation" and ".../row".
  Hook hook = [](const std::string&) {};
  std::stop_source stop;
  Checkpoints* checkpoints = nullptr;
  LiveRun live;

  std::vector<Step> steps;
  std::vector<Step> rows;
  std::map<std::int64_t, Metrics> evaluations;
  std::vector<std::string> warnings;
  std::atomic<std::int64_t> completed = 0;

  void add_critic() {
    settings.algorithm.advantage.name = "gae";
    critic = std::make_shared<Trainer>("critic");
  }

  void add_evaluation(std::int64_t every, std::size_t prompts = 4, const std::string& name = "held_out") {
    settings.eval.every = every;
    data.eval.push_back({.name = name, .prompts = std::make_shared<Prompts>(prompts)});
  }

  /// Delays engine calls at random. The seed also decides which roles are the slow ones.
  void add_delays(std::uint64_t seed) {
    hook = [seed, calls = std::make_shared<std::atomic<std::uint64_t>>()](const std::string& call) {
      const double slowness = random_uniform({seed, static_cast<std::uint64_t>(call[0])});
      const double microseconds = 600.0 * slowness * slowness * random_uniform({seed, 0, ++*calls});
      if (microseconds > 50.0) std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(microseconds));
    };
  }

  GivenEngines engines() {
    generator->hook = reward->hook = policy->hook = hook;
    if (critic) critic->hook = hook;
    return {.inference = generator, .reward = reward, .policy = policy, .critic = critic};
  }

  TrainResult train() { return train(engines()); }

  TrainResult train(const GivenEngines& given) {
    const auto pipeline = [&](std::optional<Checkpoint> from) {
      return std::make_shared<RlPipeline>(settings, data, given.critic != nullptr, *this,
                                          DriverStart{.saves = checkpoints != nullptr, .from = std::move(from)});
    };
    return run_driver(*inline_deployment(given), pipeline,
                      {.checkpoints = checkpoints, .live = &live, .observer = this, .stop = stop.get_token()});
  }

  void on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) override {
    hook("observer/step");
    steps.push_back({step, metrics, {samples.begin(), samples.end()}});
    completed = step;
  }

  void on_evaluation(std::int64_t step, const Metrics& metrics) override {
    hook("observer/evaluation");
    evaluations[step] = metrics;
  }

  void on_row(std::int64_t step, const Metrics& metrics) override {
    hook("observer/row");
    rows.push_back({step, metrics});
  }

  void on_warning(const std::string& text) override { warnings.push_back(text); }
};

/// "done", "stopped", or the failure as "role: cause".
inline std::string ending_of(const TrainResult& result) {
  if (result.ending == Ending::failed) return result.cause.role + ": " + result.cause.cause;
  return result.ending == Ending::done ? "done" : "stopped";
}

inline std::vector<std::int64_t> numbers_of(const std::vector<Run::Step>& steps) {
  std::vector<std::int64_t> numbers;
  numbers.reserve(steps.size());
  for (const Run::Step& step : steps) numbers.push_back(step.number);
  return numbers;
}

}  // namespace troupe::scripted
