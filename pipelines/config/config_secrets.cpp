#include "pipelines/config/config_secrets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

#include "engines/support/secrets.h"

namespace troupe {
namespace {

/// For a user's command. The rules for shell commands find a URL, or a value under a name such as
/// api_key.
void register_program_secrets(const std::vector<std::string>& command, const Options& options) {
  register_command_secrets(fmt::format("{}", fmt::join(command, " ")));
  for (const auto& [name, value] : options) register_command_secrets(fmt::format("'--{}={}'", name, value));
}

void register_reward_secrets(const RewardSettings& reward) {
  register_url_secrets(reward.url);
  if (const char* const token = std::getenv(reward.token_env.c_str())) register_secret(token);
  register_program_secrets(reward.command, reward.options);
  for (const RewardSettings& part : reward.parts) register_reward_secrets(part);
}

}  // namespace

void register_config_secrets(const Config& config) {
  for (const auto& [name, value] : config.cluster.env) register_variable_secrets(name, value);
  register_command_secrets(config.cluster.setup);
  register_reward_secrets(config.reward);
  for (const auto& [name, source] : config.train_data) register_reward_secrets(source.reward);
  register_program_secrets(config.rl.environment.command, config.rl.environment.options);
  register_program_secrets(config.rl.algorithm.advantage.command, config.rl.algorithm.advantage.options);
  register_program_secrets(config.rl.algorithm.loss.command, {});
}

std::string without_secrets(const std::string& argument) {
  const std::size_t equals = argument.find('=');
  if (equals == std::string::npos) return argument;
  const std::string key = argument.substr(0, equals);
  const bool may_hold_one = key == "cluster" || is_within(key, "cluster.env") || key == "cluster.setup" ||
                            key.ends_with("reward.url") || mask_secrets(argument) != argument;
  return may_hold_one ? key + "=" + std::string(argument.size() - equals - 1, secret_mask.front()) : argument;
}

}  // namespace troupe
