#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "engines/environments/environment_settings.h"
#include "engines/scripts/json_lines_child.h"
#include "engines/support/descriptor.h"

namespace troupe {

/// The agent's program, which plays many episodes at once and answers for each in its own time. It starts with the
/// first episode, and again with the next one after it is lost. Calls never block; callbacks come on a thread of its
/// own.
class AgentProcess {
 public:
  /// The reply is without its id.
  using OnReply = std::function<void(std::uint64_t id, nlohmann::ordered_json reply)>;
  using OnLoss = std::function<void(std::set<std::uint64_t> ids, std::string cause)>;

  /// Throws InputError if the command's files are missing.
  AgentProcess(const EnvironmentSettings& settings, OnReply on_reply, OnLoss on_loss);

  /// Each episode ends in exactly one callback.
  void play(std::uint64_t id, nlohmann::ordered_json request);

  /// These do nothing for an episode that has ended.
  void cancel(std::uint64_t id);
  void kill(std::uint64_t id, const std::string& why);

 private:
  void push(std::function<void()> order);
  void run(const std::stop_token& token);
  void carry_out_orders();
  void take(nlohmann::ordered_json reply);
  /// Runs `work`, and reports the loss of the program if that throws.
  void guard(const std::function<void()>& work);

  JsonLinesChild child_;
  OnReply on_reply_;
  OnLoss on_loss_;
  std::set<std::uint64_t> playing_;
  std::uint64_t last_id_ = 0;

  Descriptor wake_;
  std::mutex mutex_;
  std::vector<std::function<void()>> orders_;
  std::jthread thread_;
};

/// The columns that the agent's Python function needs. Throws InputError for a command that cannot be run.
std::vector<std::string> agent_columns(const EnvironmentSettings& settings);

}  // namespace troupe
