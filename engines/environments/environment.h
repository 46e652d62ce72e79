#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/environments/environment_settings.h"
#include "engines/support/registry.h"
#include "messages/episodes.h"

namespace troupe {

struct EpisodeStart {
  std::string prompt;    ///< As the model would see it.
  std::string messages;  ///< The prompt before any template, as a JSON list of chat messages.
  std::string label;
  std::string columns;     ///< The row's other fields, as a JSON object; empty if it has none.
  std::uint32_t seed = 0;  ///< The same for all the episodes of a group, so that they can be set the same task.
  std::int64_t sample = 0;
  std::int64_t max_turns = 0;
  std::optional<std::string> state;  ///< A saved EnvironmentStep::state, when resuming from a checkpoint.
};

struct Opening {
  std::string messages;           ///< If not empty, a JSON list of chat messages that replaces the prompt.
  std::vector<std::string> stop;  ///< These end a turn, besides the stop tokens and `rollout.stop`.
  std::string tools;  ///< If not empty, a JSON list of OpenAI's tool schemas, for the chat template to print.
};

struct Observation {
  std::string role = "user";
  std::string content;
  std::string name;  ///< This and the next are for a tool's message, where the chat template reads them.
  std::string tool_call_id;
};

struct EnvironmentStep {
  std::vector<Observation> observations;
  double reward = 0.0;
  bool done = false;
  std::optional<bool> correct;            ///< For accuracy and pass@k.
  std::map<std::string, double> metrics;  ///< Each name's last value in an episode is logged as episode/NAME.
  std::optional<std::string> state;       ///< In UTF-8. Without it, the episode starts again after a checkpoint.
  bool abstains = false;  ///< On an episode's last step: the episode has no reward, and is not trained on.
};

/// Poses a task and answers the model's turns: text in, text out. An instance serves one episode at a time, from `init`
/// to `close`, and then the next. Calls may block, and come from one thread at a time. An instance that throws, or
/// whose run ends, is destroyed without `close`. A long call should poll `throw_if_interrupted`, or the end of the run
/// waits for it.
class Environment {
 public:
  virtual ~Environment() = default;

  virtual Opening init(const EpisodeStart& start) = 0;

  /// `action` is the turn's text, with its stop string and without its stop token.
  virtual EnvironmentStep step(const std::string& action) = 0;

  /// Called in place of `step` if the Opening has tools. A malformed call is only in `action`.
  virtual EnvironmentStep step_with_calls(const std::string& action, const std::vector<ToolCall>& /*calls*/) {
    return step(action);
  }

  virtual void close() {}

  /// The columns that the environment requires, so that a row which lacks one is reported before step 1.
  [[nodiscard]] virtual std::vector<std::string> needed_columns() { return {}; }
};

/// Built in: `calculator` and `command`. A factory throws InputError for settings that it cannot use.
Registry<Environment, EnvironmentSettings>& environments();

}  // namespace troupe
