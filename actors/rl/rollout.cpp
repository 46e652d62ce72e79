#include "actors/rl/rollout.h"

#include <memory>
#include <utility>

namespace troupe {
namespace {

ScoreRequest score_request(const Rollout& rollout) {
  ScoreRequest request{.prompt = rollout.prompt.text,
                       .label = rollout.prompt.label,
                       .messages = rollout.prompt.messages,
                       .columns = rollout.prompt.columns};
  request.responses.reserve(rollout.responses.size());
  for (const Response& response : rollout.responses) request.responses.push_back(response.text);
  return request;
}

}  // namespace

void roll_out(Roles& roles, Prompt prompt, GenerateRequest request, std::function<bool()> on_sampled,
              std::function<void(Rollout)> on_scored) {
  request.sample.prompt = prompt.tokens;
  const auto rollout = std::make_shared<Rollout>(Rollout{.prompt = std::move(prompt)});
  auto finish = [rollout, on_scored = std::move(on_scored)](GroupScores group) {
    rollout->scores = std::move(group.scores);
    on_scored(std::move(*rollout));
  };
  roles.generate(std::move(request))
      .then([&roles, rollout, on_sampled = std::move(on_sampled), finish = std::move(finish)](SampledGroup group) {
        if (!on_sampled()) return;
        rollout->responses = std::move(group.responses);
        roles.score(score_request(*rollout)).then(finish);
      });
}

}  // namespace troupe
