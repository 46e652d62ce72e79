#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "engines/rewards/reward.h"
#include "engines/rewards/reward_protocol.h"
#include "engines/scripts/json_lines_child.h"

namespace troupe {

/// One connection to a grader outside this process. Used by one thread at a time.
class Grader {
 public:
  virtual ~Grader() = default;

  /// Throws GraderError, ChildError or Interrupted.
  virtual nlohmann::ordered_json call(const nlohmann::ordered_json& request) = 0;

  virtual HelperDescription describe() { return {}; }
};

/// Every try has failed, and the settings give such a response no reward.
class RewardFailure : public std::runtime_error {
 public:
  RewardFailure(const std::string& what, std::string last_cause)
      : std::runtime_error(what), cause(std::move(last_cause)) {}

  std::string cause;
};

/// Speaks the protocol of docs/rewards.md over `settings.concurrency` connections, retries failures and waits out an
/// outage. `name` is for error messages.
std::shared_ptr<Reward> make_remote_reward(const RewardSettings& settings, std::string name,
                                           const std::function<std::unique_ptr<Grader>()>& connect);

}  // namespace troupe
