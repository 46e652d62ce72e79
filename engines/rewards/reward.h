#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engines/support/registry.h"
#include "messages/scoring.h"

namespace troupe {

/// Where `math` looks for the answer. `last_number` takes the response's last number when nothing is marked.
enum class AnswerPlace : std::uint8_t { marked, last_number };

struct RewardSettings {
  std::string kind = "math";
  std::string pattern;                       ///< For `regex`.
  std::int64_t target = 20;                  ///< For `length`, in characters.
  AnswerPlace answer = AnswerPlace::marked;  ///< For `math`.
};

class Reward {
 public:
  virtual ~Reward() = default;

  /// One score per response.
  [[nodiscard]] virtual std::vector<Score> score(const ScoreRequest& request) = 0;

  [[nodiscard]] virtual bool needs_label() const { return true; }

  /// Why no response could be scored against `label`, so that such rows are named before step 1.
  [[nodiscard]] virtual std::optional<std::string> label_problem(const std::string& /*label*/) const {
    return std::nullopt;
  }
};

Registry<Reward, RewardSettings>& rewards();

/// As it is spelt in samples.jsonl and metrics.jsonl.
const char* verdict_name(Verdict verdict);

}  // namespace troupe
