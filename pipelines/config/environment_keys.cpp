#include "engines/environments/environment.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/paths.h"

namespace troupe {
namespace {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

/// Unless a folder is named, a command runs in the folder of the config file that gives it.
Field environment_command(EnvironmentSettings& environment, const Config& config) {
  Field words = command(environment.command);
  words.read = [&, read = words.read](const Entry& entry) {
    read(entry);
    if (!config.places.contains("environment.folder")) environment.folder = resolve_path(".", entry.folder);
  };
  return words;
}

Field folder(std::string& target) {
  Field place = path(target, resolve_path);
  place.write = [&target, write = place.write] { return target.empty() ? "." : write(); };
  return place;
}

}  // namespace

void add_environment_keys(KeyTable& table, Config& config) {
  EnvironmentSettings& environment = config.rl.environment;
  Names kinds = environments().names();
  kinds.insert(kinds.begin(), {"none", "agent"});
  table.section("environment");
  table.add("kind", name(environment.kind, kinds),
            "What answers the model's turns; with none, a response is one turn.");
  table.add("command", environment_command(environment, config),
            "For command and agent: the program and its arguments. There is no shell.");
  table.add("folder", folder(environment.folder), "Where the command runs; at first, the folder that names it.");
  table.add("timeout_seconds", number(environment.timeout_seconds, positive),
            "The deadline of a call to the command, or of an agent's time between its calls.");
  table.add("options", options(environment.options), "The environment's own settings.");
  table.add("max_turns", whole(environment.max_turns, 1, max_count),
            "An episode is cut off after these. For an agent they are calls, and the default is 100.");
  table.add("max_turn_tokens",
            or_else("null", environment.max_turn_tokens, [](std::int32_t& tokens) { return whole(tokens, 1); }),
            "Bounds one turn. rollout.max_new_tokens bounds all the turns and observations together.");
  table.add("observations",
            or_else("auto", environment.observations,
                    [](ObservationForm& form) {
                      return choice(form, {{"messages", ObservationForm::messages}, {"text", ObservationForm::text}});
                    }),
            "Chat messages, or text within the assistant's message; auto is messages with data.chat_template.");
  table.add("use_reward", or_else("auto", environment.use_reward, flag),
            "Adds the reward section's score of the last turn to the environment's; auto is true for calculator, and "
            "for an agent if the config has that section.");
  table.add(
      "concurrency",
      or_else("auto", environment.concurrency, [](std::int64_t& episodes) { return whole(episodes, 1, 1 << 14); }),
      "Episodes under way at once; auto is generator.max_batch for each generator.");
  table.add("retries", whole(environment.retries, 0, 100), "How often an episode starts again when a call fails.");
  table.add("failure_reward", failure_reward_field(environment.failure_reward, environment.abstain_on_failure),
            "For an episode whose step still fails, or whose last reward is None. abstain leaves it out, and null ends "
            "the run unless it was None.");
}

void derive_agent_defaults(Config& config) {
  constexpr std::int64_t agent_calls = 100;
  EnvironmentSettings& environment = config.rl.environment;
  if (!environment.is_agent()) return;
  if (!config.places.contains("environment.max_turns")) environment.max_turns = agent_calls;
  const auto is_reward_key = [](const auto& place) { return is_within(place.first, "reward"); };
  if (!environment.use_reward && std::ranges::any_of(config.places, is_reward_key)) environment.use_reward = true;
}

void check_environment_keys(const Config& config, Diagnostics& diagnostics) {
  const EnvironmentSettings& environment = config.rl.environment;
  if (!environment.is_on() || diagnostics.refused("environment")) return;
  if (environment.kind == "calculator" && !environment.uses_reward()) {
    diagnostics.refuse(config.place("environment.use_reward"), "environment.use_reward",
                       "the calculator gives no reward of its own, so nothing could be learnt; give true");
  }
}

std::optional<std::string> why_environment_key_unused(const std::string& key, const Config& config) {
  const EnvironmentSettings& environment = config.rl.environment;
  if (key == "environment.kind") return std::nullopt;
  if (!environment.is_on()) return "environment.kind is none";
  for (const char* owned : {"environment.command", "environment.folder", "environment.timeout_seconds"}) {
    if (key == owned && !environment.runs_command()) return "only environment.kind: command or agent reads it";
  }
  if (key == "environment.observations" && environment.is_agent()) return "an agent writes its own messages";
  return std::nullopt;
}

}  // namespace troupe
