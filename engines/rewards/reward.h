#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/support/registry.h"
#include "messages/options.h"
#include "messages/scoring.h"

namespace troupe {

/// Where `math` looks for the answer. `last_number` takes the response's last number when nothing is marked, and
/// `strict` only the number after the first ####.
enum class AnswerPlace : std::uint8_t { marked, last_number, strict };

struct RewardSettings {
  std::string kind = "math";
  std::string pattern;                       ///< For `regex`.
  std::int64_t target = 20;                  ///< For `length`, in characters.
  AnswerPlace answer = AnswerPlace::marked;  ///< For `math`.

  std::string path;                        ///< For `model`: a folder or a hub name.
  std::int64_t micro_batch_tokens = 2048;  ///< For `model`.

  std::vector<std::string> command;  ///< For `command`: a program and its arguments.
  std::string folder;                ///< The command's working directory, as an absolute path.
  std::vector<std::string> files;    ///< Other files that the command needs on another host.
  std::string url;                   ///< For `http`.
  std::string token_env;             ///< For `http`: the environment variable that holds a bearer token.
  std::int64_t concurrency = 4;      ///< This and the next three are for `command` and `http`.
  double timeout_seconds = 60.0;
  std::int64_t retries = 2;
  std::optional<double>
      failure_reward;  ///< For a response that could not be scored. If unset, see `abstain_on_failure`.

  std::vector<RewardSettings> parts;  ///< For `sum`, which a config spells as a list.
  std::string name;                   ///< A part's name in the metrics. Defaults to its kind.
  double weight = 1.0;                ///< A part's weight in the sum.

  Options options;

  bool abstain_on_failure = false;  ///< Without this or a `failure_reward`, a failure ends the run.
  /// How long a group is retried while its service is down. Defaults to ten minutes, unless `retries` is 0.
  std::optional<double> outage_seconds;
  /// The command's scripts and their local modules as they were at the launch, by absolute path.
  std::map<std::string, std::string> scripts;
  std::int64_t steps = 0;  ///< The run's, for a script whose reward follows a schedule.
};

class Reward {
 public:
  virtual ~Reward() = default;

  /// One score per response.
  [[nodiscard]] virtual std::vector<Score> score(const ScoreRequest& request) = 0;

  /// How many threads may call `score` at once.
  [[nodiscard]] virtual int concurrency() const { return 1; }

  [[nodiscard]] virtual bool needs_label() const { return true; }

  /// Why no response could be scored against `label`, so that such rows are named before step 1.
  [[nodiscard]] virtual std::optional<std::string> label_problem(const std::string& /*label*/) const {
    return std::nullopt;
  }

  /// The columns that the reward requires, so that a row which lacks one is reported before step 1.
  [[nodiscard]] virtual std::vector<std::string> needed_columns() { return {}; }

  /// Why the reward cannot score at the moment, such as a service that is down. Empty if it can. Thread-safe.
  [[nodiscard]] virtual std::string stall() const { return ""; }
};

Registry<Reward, RewardSettings>& rewards();

/// The verdict's name in samples.jsonl and metrics.jsonl.
const char* verdict_name(Verdict verdict);

}  // namespace troupe
