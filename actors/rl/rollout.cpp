#include "actors/rl/rollout.h"

#include <memory>
#include <utility>

#include "actors/rl/episodes.h"

namespace troupe {

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses) {
  ScoreRequest request{
      .prompt = prompt.text, .label = prompt.label, .messages = prompt.messages, .columns = prompt.columns};
  request.responses.reserve(responses.size());
  for (const Response& response : responses) request.responses.push_back(response.text);
  return request;
}

std::vector<Response> take_responses(std::vector<Episode>& episodes) {
  std::vector<Response> responses;
  responses.reserve(episodes.size());
  for (Episode& episode : episodes) responses.push_back(std::exchange(episode.response, {}));
  return responses;
}

void roll_out(Roles& roles, Episodes* episodes, Prompt prompt, GenerateRequest request,
              std::function<void(Rollout)> on_scored) {
  request.sample.prompt = prompt.tokens;
  const auto rollout = std::make_shared<Rollout>(Rollout{.prompt = std::move(prompt)});
  auto finish = [rollout, on_scored = std::move(on_scored)](GroupScores group) {
    rollout->scores = std::move(group.scores);
    on_scored(std::move(*rollout));
  };
  if (episodes != nullptr) {
    episodes->play(roles, rollout->prompt, std::move(request), rollout->episodes, [&roles, episodes, rollout, finish] {
      rollout->responses = take_responses(rollout->episodes);
      episodes->score(roles, rollout->prompt, rollout->episodes, finish);
    });
    return;
  }
  roles.generate(std::move(request)).then([&roles, rollout, finish = std::move(finish)](SampledGroup group) {
    rollout->responses = std::move(group.responses);
    roles.score(score_request(rollout->prompt, rollout->responses)).then(finish);
  });
}

}  // namespace troupe
