#include "pipelines/plan/hub_pins.h"

#include <vector>

#include "engines/hub/hub_dataset.h"
#include "engines/support/error.h"
#include "pipelines/config/sources.h"

namespace troupe {
namespace {

std::string base_of(const std::string& adapter) {
  return "the base of " + adapter;
}

void pin(Config& config, std::string& name, const std::string& pinned) {
  if (pinned != name) config.pins[name] = pinned;
  name = pinned;
}

void keep_pin(const Config& config, std::string& name) {
  if (const auto pinned = config.pins.find(name); pinned != config.pins.end()) name = pinned->second;
}

std::vector<RewardSettings*> reward_models(Config& config) {
  std::vector<RewardSettings*> models = each_reward(config);
  std::erase_if(models, [](const RewardSettings* reward) { return reward->kind != "model"; });
  return models;
}

void pin_data(Config& config, const std::string& key, DataSource& source, Diagnostics& diagnostics) try {
  for (std::string& part : source) {
    keep_pin(config, part);
    if (part.starts_with(hub_dataset_prefix)) pin(config, part, pinned_dataset(part, hub_settings_from_environment()));
  }
} catch (const InputError& error) {
  diagnostics.refuse(config.place(key), key, error.what());
}

void pin_model(Config& config, std::string& path, const ModelSource& source) {
  pin(config, path, pinned_name(source));
  if (!source.base_commit.empty()) config.pins[base_of(path)] = source.base_commit;
}

}  // namespace

void apply_pins(Config& config, Diagnostics& diagnostics) {
  keep_pin(config, config.model_path);
  if (config.critic_path) keep_pin(config, *config.critic_path);
  if (config.teacher_path) keep_pin(config, *config.teacher_path);
  if (config.reference_path) keep_pin(config, *config.reference_path);
  for (RewardSettings* reward : reward_models(config)) keep_pin(config, reward->path);
  for (auto& [name, source] : config.train_data)
    pin_data(config, source_key("data.train", name), source.path, diagnostics);
  for (auto& [name, source] : config.eval_data) pin_data(config, "data.eval", source, diagnostics);
}

void pin_models(RunPlan& plan) {
  Config& config = plan.config;
  pin_model(config, config.model_path, plan.policy.source);
  if (plan.critic && config.critic_path) pin_model(config, *config.critic_path, plan.critic->source);
  if (plan.teacher && config.teacher_path) pin_model(config, *config.teacher_path, plan.teacher->source);
  if (plan.reference && config.reference_path) pin_model(config, *config.reference_path, plan.reference->source);
  if (!plan.reward || !config.rl.environment.uses_reward()) return;
  for (RewardSettings* reward : reward_models(config)) {
    pin(config, reward->path, pinned_name(open_model(reward->path)));
  }
}

std::string pinned_base_commit(const Config& config, const std::string& path) {
  const auto pinned = config.pins.find(base_of(path));
  return pinned == config.pins.end() ? "" : pinned->second;
}

}  // namespace troupe
