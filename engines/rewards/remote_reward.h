#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <functional>
#include <memory>
#include <stdexcept>

#include "engines/rewards/reward.h"

namespace troupe {

/// One line to a grader outside this process. Used by one thread at a time.
class Grader {
 public:
  virtual ~Grader() = default;

  /// Throws GraderError, ChildError or Interrupted.
  virtual nlohmann::ordered_json call(const nlohmann::ordered_json& request) = 0;
};

class GraderError : public std::runtime_error {
 public:
  explicit GraderError(const std::string& what, bool retry = true, std::chrono::seconds pause = {})
      : std::runtime_error(what), worth_retrying(retry), least_pause(pause) {}

  bool worth_retrying;
  std::chrono::seconds least_pause;
};

/// Speaks the protocol of docs/rewards.md over `settings.concurrency` lines, and retries what fails. `name` is for
/// messages.
std::shared_ptr<Reward> make_remote_reward(const RewardSettings& settings, std::string name,
                                           const std::function<std::unique_ptr<Grader>()>& connect);

}  // namespace troupe
