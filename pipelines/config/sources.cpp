#include "pipelines/config/sources.h"

#include <algorithm>
#include <ranges>

#include "engines/rewards/built_in_rewards.h"

namespace troupe {
namespace {

bool has_own_reward(const Config& config, const std::string& source) {
  const auto found = config.train_data.find(source);
  return found != config.train_data.end() && found->second.has_reward();
}

}  // namespace

DataSettings data_settings_of(const Config& config, const std::string& source) {
  DataSettings data = config.data;
  const auto found = config.train_data.find(source);
  if (found == config.train_data.end()) return data;
  const TrainSource& own = found->second;
  if (!source.empty()) data.section = source_key("data.train", source);
  const auto take = [&](const char* key, auto member) {
    if (own.given.contains(key)) data.*member = own.data.*member;
  };
  take("prompt_key", &DataSettings::prompt_key);
  take("label_key", &DataSettings::label_key);
  take("messages_key", &DataSettings::messages_key);
  take("completion_key", &DataSettings::completion_key);
  take("chosen_key", &DataSettings::chosen_key);
  take("rejected_key", &DataSettings::rejected_key);
  take("tools_key", &DataSettings::tools_key);
  // The section's template would otherwise hide the key that the source names.
  if (own.given.contains("prompt_key")) data.prompt_template.reset();
  take("prompt_template", &DataSettings::prompt_template);
  take("chat_template", &DataSettings::chat_template);
  take("chat_template_kwargs", &DataSettings::chat_template_kwargs);
  take("system_prompt", &DataSettings::system_prompt);
  take("bad_rows", &DataSettings::bad_rows);
  return data;
}

const RewardSettings& reward_of(const Config& config, const std::string& source) {
  return has_own_reward(config, source) ? config.train_data.at(source).reward : config.reward;
}

std::set<std::string> sources_without_reward(const Config& config) {
  std::set<std::string> names;
  for (const std::string& name : config.train_data | std::views::keys) names.insert(name);
  for (const std::string& name : config.eval_data | std::views::keys) names.insert(name);
  std::erase_if(names, [&](const std::string& name) { return has_own_reward(config, name); });
  return names;
}

bool uses_default_reward(const Config& config) {
  if (std::ranges::none_of(config.train_data | std::views::values, &TrainSource::has_reward)) return true;
  return config.places.contains("reward.kind") && !sources_without_reward(config).empty();
}

RewardSettings whole_reward(const Config& config) {
  RewardSettings whole{.kind = by_source_kind};
  for (const auto& [name, source] : config.train_data) {
    if (source.has_reward()) whole.parts.emplace_back(source.reward).name = name;
  }
  if (whole.parts.empty()) return config.reward;
  if (uses_default_reward(config)) whole.parts.push_back(config.reward);
  return whole;
}

std::vector<RewardSettings*> each_reward(Config& config) {
  std::vector<RewardSettings*> all;
  const auto add = [&](RewardSettings& reward) {
    all.push_back(&reward);
    for (RewardSettings& part : reward.parts) all.push_back(&part);
  };
  if (uses_default_reward(config)) add(config.reward);
  for (TrainSource& source : config.train_data | std::views::values) {
    if (source.has_reward()) add(source.reward);
  }
  return all;
}

std::string source_key(const std::string& section, const std::string& source) {
  return source.empty() ? section : section + "." + source;
}

}  // namespace troupe
