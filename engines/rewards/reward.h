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
  std::string folder;                ///< Where it runs, and its relative paths start. Absolute.
  std::vector<std::string> files;    ///< What else it needs on another host.
  std::string url;                   ///< For `http`.
  std::string token_env;             ///< For `http`: the environment variable that holds a bearer token.
  std::int64_t concurrency = 4;      ///< This and the next three are for both.
  double timeout_seconds = 60.0;
  std::int64_t retries = 2;
  std::optional<double>
      failure_reward;  ///< For a response that could not be scored. Left out, see `abstain_on_failure`.

  std::vector<RewardSettings> parts;  ///< For `sum`, which a config spells as a list.
  std::string name;                   ///< Of a part, in the metrics; empty is its kind.
  double weight = 1.0;                ///< Of a part.

  Options options;

  bool abstain_on_failure = false;  ///< Without this or a `failure_reward`, a failure ends the run.
  /// For how long a group is tried again while its service is down. Left out, ten minutes, unless `retries` is 0.
  std::optional<double> outage_seconds;
  /// The command's scripts and their local modules as they were at the launch, by absolute path.
  std::map<std::string, std::string> scripts;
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

  /// Those of a row's other fields that it cannot do without, so that a row which lacks one is named before step 1.
  [[nodiscard]] virtual std::vector<std::string> needed_columns() { return {}; }

  /// What keeps it from scoring just now, such as a service that is down; else empty. Any thread may ask.
  [[nodiscard]] virtual std::string stall() const { return ""; }
};

Registry<Reward, RewardSettings>& rewards();

/// As it is spelt in samples.jsonl and metrics.jsonl.
const char* verdict_name(Verdict verdict);

}  // namespace troupe
