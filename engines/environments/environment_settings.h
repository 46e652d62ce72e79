#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/options.h"

namespace troupe {

/// Observations are new messages in the chat template, or text that continues the assistant's message.
enum class ObservationForm : std::uint8_t { messages, text };

struct EnvironmentSettings {
  std::string kind = "none";
  std::vector<std::string> command;  ///< For `command` and `agent`: a program and its arguments.
  std::string folder;                ///< The command's working directory.
  double timeout_seconds = 60.0;     ///< For each call to the command.
  Options options;

  std::int64_t max_turns = 8;
  std::optional<std::int32_t> max_turn_tokens;
  std::optional<ObservationForm> observations;  ///< By default, messages if prompts have a chat template.
  std::optional<bool> use_reward;
  std::optional<std::int64_t> concurrency;  ///< Episodes under way at once.
  std::int64_t retries = 2;                 ///< How often an episode starts again after its environment failed.
  std::optional<double> failure_reward;     ///< For an episode that still fails. If unset, see `abstain_on_failure`.
  bool abstain_on_failure = false;          ///< Without this or a `failure_reward`, such an episode ends the run.
  /// The command's scripts and their local modules as they were at the launch, by absolute path.
  std::map<std::string, std::string> scripts;

  [[nodiscard]] bool is_on() const { return kind != "none"; }

  [[nodiscard]] bool is_agent() const { return kind == "agent"; }
  [[nodiscard]] bool runs_command() const { return kind == "command" || is_agent(); }

  /// Whether the run's reward scores an episode's last turn. The calculator gives no reward of its own.
  [[nodiscard]] bool uses_reward() const { return !is_on() || use_reward.value_or(kind == "calculator"); }
};

}  // namespace troupe
