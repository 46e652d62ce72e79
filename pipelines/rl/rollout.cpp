#include "pipelines/rl/rollout.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "engines/support/trim.h"
#include "pipelines/rl/episodes.h"

namespace troupe {

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses, Occasion occasion) {
  ScoreRequest request{.prompt = prompt.text,
                       .label = prompt.label,
                       .messages = prompt.messages,
                       .columns = prompt.columns,
                       .prompt_ids = prompt.tokens,
                       .step = occasion.step,
                       .evaluation = occasion.evaluation};
  for (const Response& response : responses) {
    request.responses.push_back(response.text);
    request.response_ids.push_back(response.tokens);
    request.finishes.push_back(response.finish);
  }
  return request;
}

/// Episodes differ in whether their last turn began in a think block, so each turn says so and the prompt does not.
ScoreRequest last_turns_request(const Prompt& prompt, const std::vector<Episode>& episodes,
                                const std::vector<Response>& responses, Occasion occasion) {
  ScoreRequest request = score_request(prompt, responses, occasion);
  if (trimmed(request.prompt).ends_with("<think>")) request.prompt.resize(request.prompt.rfind("<think>"));
  for (std::size_t i = 0; i < episodes.size(); ++i) {
    request.responses.at(i) = episodes[i].last_turn;
    std::vector<Token>& ids = request.response_ids.at(i);
    ids.erase(ids.begin(), ids.begin() + std::clamp<std::int64_t>(episodes[i].turn_start, 0, std::ssize(ids)));
  }
  return request;
}

std::vector<Response> take_responses(std::vector<Episode>& episodes) {
  std::vector<Response> responses;
  responses.reserve(episodes.size());
  for (Episode& episode : episodes) responses.push_back(std::exchange(episode.response, {}));
  return responses;
}

void roll_out(Roles& roles, Episodes* episodes, Prompt prompt, GenerateRequest request, Occasion occasion,
              std::function<void(Rollout)> on_scored) {
  request.sample.prompt = prompt.tokens;
  const auto rollout = std::make_shared<Rollout>(Rollout{.prompt = std::move(prompt)});
  auto finish = [rollout, on_scored = std::move(on_scored)](GroupScores group) {
    rollout->scores = std::move(group.scores);
    on_scored(std::move(*rollout));
  };
  if (episodes != nullptr) {
    episodes->play(roles, rollout->prompt, std::move(request), rollout->episodes,
                   [&roles, episodes, rollout, occasion, finish] {
                     rollout->responses = take_responses(rollout->episodes);
                     episodes->score(roles, rollout->prompt, rollout->episodes, rollout->responses, occasion, finish);
                   });
    return;
  }
  roles.generate(std::move(request)).then([&roles, rollout, occasion, finish = std::move(finish)](SampledGroup group) {
    rollout->responses = std::move(group.responses);
    roles.score(score_request(rollout->prompt, rollout->responses, occasion)).then(finish);
  });
}

}  // namespace troupe
