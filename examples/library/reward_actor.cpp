// The whole troupe program, with a reward actor of its own. Launchers start this program on every node.
// Usage: reward_actor train configs/tiny.yaml cluster.launcher=local reward.workers=2

#include <troupe/actors.h>

namespace {

/// Gives full marks for the label, and some for any other digit. An actor that blocks is spawned caf::detached.
troupe::RewardActor::behavior_type partial_credit(std::int64_t rank) {
  return {[](const troupe::ScoreRequest& request) {
            troupe::GroupScores group;
            for (const std::string& response : request.responses) {
              const bool is_digit = response.size() == 1 && response[0] >= '0' && response[0] <= '9';
              const bool correct = response == request.label;
              group.scores.push_back({.reward = (correct ? 0.9 : 0.0) + (is_digit ? 0.1 : 0.0),
                                      .verdict = correct ? troupe::Verdict::correct : troupe::Verdict::wrong,
                                      .metrics = {{"digits", is_digit ? 1.0 : 0.0}}});
            }
            return group;
          },
          [rank](troupe::StatusRequest) {
            return troupe::RoleStatus{.activity = "giving partial credit as worker " + std::to_string(rank)};
          }};
}

}  // namespace

int main(int argc, char** argv) {
  troupe::actor_factories().reward = [](const troupe::Workplace& here) {
    return here.system.spawn(partial_credit, here.rank);
  };
  return troupe::main(argc, argv);
}
