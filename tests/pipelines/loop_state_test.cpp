#include "pipelines/rl/loop_state.h"

#include <catch2/catch_test_macros.hpp>

namespace troupe {
namespace {

TEST_CASE("a checkpoint keeps abstentions, and one that says nothing of them has none") {
  const RlSettings settings{.rollout = {.prompts_per_step = 1, .samples_per_prompt = 2}};
  LoopState state{.rollouts = {.ledger = {.next_position = 2, .issued_steps = 1}}};
  state.rollouts.ledger.untrained[1] = {.ticket = {.position = 1, .step = 1}, .state = GroupState::scored};
  state.rollouts.ledger.filtered[1] = {.count = 1, .abstained = 1};
  state.rollouts.work[1] = {.responses = {{}, {}},
                            .scores = {{.reward = 2.0}, {.texts = {{"pred", "7"}}, .abstains = true}}};
  std::string text = write_loop_state(state, settings, 5);
  RolloutState read = read_loop_state(text, 0, settings, 5).rollouts;
  const Score second = read.work.at(1).scores.at(1);
  CHECK((second.abstains && second.texts.at("pred") == "7" && read.ledger.filtered.at(1).abstained == 1));

  for (const std::string field :
       {R"("abstains":false,)", R"("abstains":true,)", R"("abstained":1,)", R"("texts":{},)"}) {
    text.erase(text.find(field), field.size());
  }
  read = read_loop_state(text, 0, settings, 5).rollouts;
  CHECK((read.work.at(1).scores.at(0).reward == 2.0 && !read.work.at(1).scores.at(1).abstains));
  CHECK(read.ledger.filtered.at(1).abstained == 0);
}

}  // namespace
}  // namespace troupe
