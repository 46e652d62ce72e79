#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "engines/data/prompt_source.h"
#include "engines/inference/inference_engine.h"
#include "engines/rewards/reward.h"
#include "engines/support/interrupt.h"
#include "engines/training/training_engine.h"

/// Engines that compute nothing, for testing the loop. Read what they record only after their actors have ended.
namespace troupe::scripted {

/// Called as an engine call begins, on the engine's thread, with a name such as "policy/step". It may wait or throw.
using Hook = std::function<void(const std::string& call)>;

/// Waits as a long computation would: until `ready`, or an interruption. The deadline is only against a hang.
inline void wait_until(const std::function<bool()>& ready) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!ready()) {
    throw_if_interrupted();
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the test waited in vain");
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

/// A model whose one weight is the number of updates that it has had.
class Weights final : public NamedTensors {
 public:
  explicit Weights(int updates) : updates_(updates) {}
  [[nodiscard]] std::vector<std::string> names() const override { return {"updates"}; }
  [[nodiscard]] TensorData read(const std::string& /*name*/) const override {
    return {.shape = {1}, .values = {static_cast<float>(updates_)}};
  }

 private:
  int updates_;
};

inline WeightSnapshot weights(Version version) {
  return {.version = version, .tensors = std::make_shared<Weights>(static_cast<int>(version))};
}

inline int updates_of(const WeightSnapshot& snapshot) {
  return static_cast<int>(snapshot.tensors->read("updates").values[0]);
}

/// Every row has the same text. Its one token is its row.
class Prompts final : public PromptSource {
 public:
  explicit Prompts(std::size_t rows) : rows_(rows) {}
  [[nodiscard]] std::size_t size() const override { return rows_; }
  [[nodiscard]] Prompt at(std::size_t row) const override {
    if (row >= rows_) throw std::out_of_range("no such row");
    return {.text = "prompt", .tokens = {static_cast<Token>(row)}, .label = std::to_string(row), .row = row};
  }

 private:
  std::size_t rows_;
};

/// Each token is the weight that drew it. A response's text is its last token and, as tenths, its seed's last digit.
class Generator final : public InferenceEngine {
 public:
  struct Submission {
    SampleRequest request;
    Version held = 0;
    bool pinned = false;
  };

  Hook hook = [](const std::string&) {};
  std::function<int(Token row, std::uint64_t seed)> length = [](Token, std::uint64_t seed) { return 1 + seed % 5; };
  std::function<bool()> yields = [] { return false; };
  std::size_t groups_per_step = 3;
  Version version_error = 0;

  std::vector<Submission> submitted;
  std::vector<Version> installed;
  std::size_t most_groups = 0;
  std::atomic<Version> held = -1;
  std::atomic<int> finished = 0;

  void install(const WeightSnapshot& snapshot) override {
    hook("generator/install");
    latest_ = snapshot;
    installed.push_back(snapshot.version);
    held = snapshot.version;
  }

  void submit(SampleRequest request, const std::optional<WeightSnapshot>& pinned) override {
    hook("generator/submit");
    submitted.push_back({.request = request, .held = held, .pinned = pinned.has_value()});
    const auto priority = request.priority;
    std::vector<Response> responses;
    responses.reserve(request.draws.size());
    for (const Draw& draw : request.draws) responses.push_back(draw.begun);
    groups_.emplace(priority, Group{std::move(request), pinned, std::move(responses)});
    most_groups = std::max(most_groups, groups_.size());
  }

  void cancel(std::uint64_t id) override {
    std::erase_if(groups_, [id](const auto& entry) { return entry.second.request.id == id; });
  }

  [[nodiscard]] std::vector<SampledGroup> partial_groups() const override {
    std::vector<SampledGroup> groups;
    groups.reserve(groups_.size());
    for (const auto& [priority, group] : groups_) groups.push_back({group.request.id, group.responses});
    return groups;
  }

  [[nodiscard]] bool has_work() const override { return !groups_.empty(); }

  InferenceProgress step() override {
    hook("generator/step");
    InferenceProgress progress{.yielded = yields()};
    auto entry = groups_.begin();
    for (std::size_t i = 0; !progress.yielded && i < groups_per_step && entry != groups_.end(); ++i) {
      Group& group = entry->second;
      if (extend(group, progress)) {
        ++entry;
        continue;
      }
      progress.finished.push_back({.id = group.request.id, .responses = std::move(group.responses)});
      entry = groups_.erase(entry);
      ++finished;
    }
    return progress;
  }

 private:
  struct Group {
    SampleRequest request;
    std::optional<WeightSnapshot> pinned;
    std::vector<Response> responses;
  };

  /// Returns false once every response is whole.
  bool extend(Group& group, InferenceProgress& progress) {
    const WeightSnapshot& snapshot = group.pinned ? *group.pinned : latest_;
    bool unfinished = false;
    for (std::size_t i = 0; i < group.responses.size(); ++i) {
      const Draw& draw = group.request.draws[i];
      Response& response = group.responses[i];
      // After an observation, the response grows by the same length again.
      const auto given = std::ranges::find(response.mask.rbegin(), response.mask.rend(), 0);
      const int wanted = static_cast<int>(response.mask.rend() - given) + length(group.request.prompt[0], draw.seed);
      const auto allowed = static_cast<std::size_t>(std::min(wanted, draw.max_new_tokens));
      if (response.finish == Finish::stop || response.tokens.size() >= allowed) continue;
      response.tokens.push_back(updates_of(snapshot));
      response.versions.push_back(snapshot.version + version_error);
      response.logprobs.push_back(-1.5F);
      if (!response.mask.empty()) response.mask.push_back(1);
      if (group.request.sampling.top_k > 0) response.kept.append(std::vector{response.tokens.back()});
      response.finish = std::ssize(response.tokens) < wanted ? Finish::length : Finish::stop;
      response.text = std::to_string(response.tokens.back()) + "." + std::to_string(draw.seed % 10);
      ++progress.sampled_tokens;
      unfinished = unfinished || response.tokens.size() < allowed;
    }
    return unfinished;
  }

  WeightSnapshot latest_;
  std::multimap<std::int64_t, Group> groups_;
};

/// By default, the reward is the number in the response.
class Scorer final : public Reward {
 public:
  Hook hook = [](const std::string&) {};
  std::function<Score(const std::string& label, const std::string& response)> judge = [](const std::string& label,
                                                                                         const std::string& response) {
    return Score{.reward = std::stod(response), .answer = label};
  };
  std::atomic<int> groups = 0;

  std::vector<Score> score(const ScoreRequest& request) override {
    hook("reward/score");
    std::vector<Score> scores;
    scores.reserve(request.responses.size());
    for (const std::string& response : request.responses) scores.push_back(judge(request.label, response));
    ++groups;
    return scores;
  }
};

/// Every token's loss is 2, its entropy 0.5, and its output an eighth of the updates so far, negated.
class Trainer final : public TrainingEngine {
 public:
  struct Update {
    std::vector<TrainingBatch> batches;
    StepRequest request;
  };

  explicit Trainer(std::string role) : role_(std::move(role)) {}

  Hook hook = [](const std::string&) {};
  std::function<bool(std::size_t update)> is_finite = [](std::size_t) { return true; };

  std::vector<Update> updates;
  int forward_passes = 0;
  std::vector<std::weak_ptr<const NamedTensors>> snapshots;
  std::ptrdiff_t most_live_snapshots = 0;

  ForwardResult forward(const TrainingBatch& batch) override {
    hook(role_ + "/forward");
    ++forward_passes;
    ForwardResult result;
    for (const TrainingGroup& group : batch.groups) {
      for (const TrainingResponse& response : group.responses) {
        result.outputs.emplace_back(response.tokens.size(), -static_cast<float>(applied_) / 8);
      }
    }
    return result;
  }

  Totals accumulate(const TrainingBatch& batch, const Loss& /*loss*/) override {
    hook(role_ + "/accumulate");
    pending_.push_back(batch);
    Totals totals;
    for (const TrainingGroup& group : batch.groups) {
      for (const TrainingResponse& response : group.responses) {
        for (const float weight : response.weights) {
          totals[total::loss] += 2.0 * weight;
          totals[total::tokens] += 1.0;
          totals[total::entropy] += 0.5;
          totals[total::clipped] += 0.25;
          totals[total::logprob_gap] += 0.125;
          totals[total::ratio] += 1.0;
          totals[total::ratio_squared] += 2.0;
        }
      }
    }
    return totals;
  }

  StepResult step(const StepRequest& request) override {
    hook(role_ + "/step");
    const bool finite = is_finite(updates.size());
    updates.push_back({.batches = std::exchange(pending_, {}), .request = request});
    if (finite) ++applied_;
    return {.grad_norm = 3.0, .applied = finite};
  }

  std::shared_ptr<const NamedTensors> snapshot() override {
    hook(role_ + "/snapshot");
    auto tensors = std::make_shared<const Weights>(applied_);
    snapshots.push_back(tensors);
    most_live_snapshots = std::max(most_live_snapshots, live_snapshots());
    return tensors;
  }

  [[nodiscard]] std::ptrdiff_t live_snapshots() const {
    return std::ranges::count_if(snapshots, [](const auto& tensors) { return !tensors.expired(); });
  }

  std::shared_ptr<const NamedTensors> gradients() override { throw std::logic_error("not scripted"); }

  TrainerState state() override {
    hook(role_ + "/state");
    const auto tensors = std::make_shared<const Weights>(applied_);
    return {.weights = tensors, .first_moments = tensors, .second_moments = tensors, .updates = applied_};
  }

  void restore(const TrainerState& state) override {
    hook(role_ + "/restore");
    applied_ = updates_of({.tensors = state.weights});
    pending_.clear();
  }

 private:
  std::string role_;
  std::vector<TrainingBatch> pending_;
  int applied_ = 0;
};

}  // namespace troupe::scripted
