#include <algorithm>
#include <utility>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/classifier.h"
#include "engines/rewards/reward_placement.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

using Sequence = std::vector<Token>;

/// A value head's output for a token comes from the hidden state before it, so each sequence gets one dummy token at
/// its end. The common prefix becomes the group's prompt, and is computed once.
TrainingBatch as_batch(const std::vector<Sequence>& sequences) {
  auto shared = std::ssize(sequences.front());
  for (const Sequence& sequence : sequences) {
    shared = std::min(shared, std::ranges::mismatch(sequence, sequences.front()).in1 - sequence.begin());
  }
  TrainingBatch batch;
  for (const Sequence& sequence : sequences) {
    const auto rest = sequence.begin() + std::max<std::ptrdiff_t>(shared, 1);
    if (batch.groups.empty() || shared == 0) batch.groups.emplace_back().prompt.assign(sequence.begin(), rest);
    Sequence& tokens = batch.groups.back().responses.emplace_back().tokens;
    tokens.assign(rest, sequence.end());
    tokens.push_back(0);
  }
  return batch;
}

/// A sum makes its parts through the registry, so the placement travels in their options.
void place(RewardSettings& settings, Placement placement) {
  for (RewardSettings& part : settings.parts) place(part, placement);
  if (settings.kind != "model") return;
  settings.options.clear();
  if (placement.device == DeviceKind::cuda) settings.options["gpu"] = std::to_string(placement.index);
  if (placement.dtype == ComputeType::bf16) settings.options["bf16"] = "true";
}

Placement placement_in(const Options& options) {
  const auto gpu = options.find("gpu");
  return {.device = gpu == options.end() ? DeviceKind::cpu : DeviceKind::cuda,
          .dtype = options.contains("bf16") ? ComputeType::bf16 : ComputeType::fp32,
          .index = gpu == options.end() ? 0 : std::stoll(gpu->second)};
}

class ModelReward final : public Reward {
 public:
  explicit ModelReward(RewardSettings settings)
      : settings_(std::move(settings)), classifier_(open_model(settings_.path, WeightAccess::if_present)) {}

  [[nodiscard]] std::vector<Score> score(const ScoreRequest& request) override {
    if (request.responses.empty()) return {};
    std::vector<Score> scores;
    std::vector<Sequence> sequences;
    for (const std::string& response : request.responses) {
      Sequence& ids = sequences.emplace_back(classifier_.tokens(classifier_.text(request, response)));
      const std::int64_t excess = std::max<std::int64_t>(std::ssize(ids) - classifier_.context_length(), 0);
      ids.erase(ids.begin(), ids.begin() + excess);
      scores.push_back({.metrics = {{"truncated", excess > 0 ? 1.0 : 0.0}}});
    }
    const ForwardResult values = engine().forward(as_batch(sequences));
    for (std::size_t i = 0; i < scores.size(); ++i) scores[i].reward = values.outputs.at(i).back();
    return scores;
  }

  [[nodiscard]] bool needs_label() const override { return false; }

 private:
  /// Loads the model on first use, since a cluster's controller makes the reward only to check the config.
  TrainingEngine& engine() {
    if (engine_) return *engine_;
    const ModelSource source = open_model(settings_.path, WeightAccess::download);
    const Classifier checked(source);
    engine_ = training_engines().make("replicated", {.model = source,
                                                     .head = Head::value,
                                                     .placement = placement_in(settings_.options),
                                                     .micro_batch_tokens = settings_.micro_batch_tokens,
                                                     .frozen = true});
    return *engine_;
  }

  RewardSettings settings_;
  Classifier classifier_;
  std::shared_ptr<TrainingEngine> engine_;
};

}  // namespace

std::shared_ptr<Reward> make_model_reward(const RewardSettings& settings) {
  if (settings.path.empty()) throw InputError("the model reward needs a path: a folder or a hub name");
  return std::make_shared<ModelReward>(settings);
}

std::shared_ptr<Reward> make_reward_on(RewardSettings settings, Placement placement) {
  place(settings, placement);
  return rewards().make(settings.kind, settings);
}

}  // namespace troupe
