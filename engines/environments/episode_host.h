#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engines/chat/reply_format.h"
#include "engines/data/data_settings.h"
#include "engines/data/prompt_source.h"
#include "engines/environments/environment.h"
#include "engines/environments/episode.h"

namespace troupe {

class TextCodec;

/// What all the episodes of a run have in common.
struct EpisodeRules {
  EnvironmentSettings environment;
  DataSettings data;
  std::shared_ptr<const TextCodec> text;
  std::int64_t context = 0;                                          ///< The model's context length, in tokens.
  std::map<std::string, std::optional<std::string>> system_prompts;  ///< By training source, in place of `data`'s.

  // For an agent.
  std::string model_name;
  std::function<std::string()> endpoint_address;  ///< Asked only by the process that plays the episodes.
};

/// Converts between an environment's text and the model's tokens, for one episode at a time. Calls block for as long as
/// the environment does. After a call that throws, the next episode gets a new environment.
class EpisodeHost {
 public:
  explicit EpisodeHost(std::shared_ptr<const EpisodeRules> rules) : rules_(std::move(rules)) {}

  /// Resumes `saved` if the environment can, and otherwise starts afresh. Observations count towards `max_new_tokens`.
  Episode open(const Prompt& prompt, EpisodeStart start, std::int32_t max_new_tokens, Episode saved = {});

  /// The episode's next turn ends after one of the `stop` strings, or when the response has `turn_limit` tokens.
  [[nodiscard]] const std::vector<std::string>& stop() const { return stop_; }
  [[nodiscard]] std::int32_t turn_limit(const Episode& episode) const;

  /// Gives the environment the turn that has been sampled, and appends its answer or ends the episode.
  Episode answer(Episode episode);

 private:
  Episode init(Environment& environment, const Prompt& prompt, const EpisodeStart& start);
  void declare_tools(const std::string& tools);
  EnvironmentStep ask(Environment& environment, Episode& episode) const;
  [[nodiscard]] std::vector<Token> encode(const std::vector<Observation>& observations,
                                          std::span<const Token> turn) const;

  std::shared_ptr<const EpisodeRules> rules_;
  std::shared_ptr<Environment> environment_;
  std::string columns_;  ///< The row's columns, which may hold the chat template's variables.
  std::vector<std::string> stop_;
  std::string tools_;                  ///< As JSON, if the environment has declared any.
  std::optional<ReplyFormat> format_;  ///< Made for the first episode with tools.
  std::int64_t limit_ = 0;
};

/// For an episode whose last reward is None. A `failure_reward` takes its place.
void abstain(Score& score, std::optional<double> failure_reward);

/// Ends an episode whose environment could not answer its last turn. Without a `reward`, it abstains.
void end_in_failure(Episode& episode, std::optional<double> reward, const std::string& cause, const TextCodec& text);

/// Adds the reward's score of the last turn to the environment's score. If the reward abstains, so does the episode.
Score add_last_turn_score(Score episode, const Score& last_turn);

}  // namespace troupe
