#include "engines/rewards/reward.h"

#include <array>

#include "engines/rewards/built_in_rewards.h"

namespace troupe {

Registry<Reward, RewardSettings>& rewards() {
  static Registry<Reward, RewardSettings> registry("reward", {
                                                                 {"exact", make_exact_reward},
                                                                 {"length", make_length_reward},
                                                                 {"math", make_math_reward},
                                                                 {"regex", make_regex_reward},
                                                                 {"model", make_model_reward},
                                                                 {"command", make_command_reward},
                                                                 {"http", make_http_reward},
                                                                 {sum_kind, make_sum_reward},
                                                                 {by_source_kind, make_by_source_reward},
                                                             });
  return registry;
}

const char* verdict_name(Verdict verdict) {
  constexpr std::array names{"scored",           "correct",      "wrong",    "no_answer",
                             "unreadable_label", "grader_error", "abstained"};
  return names.at(static_cast<std::size_t>(verdict));
}

}  // namespace troupe
