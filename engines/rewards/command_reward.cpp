#include <nlohmann/json.hpp>

#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/remote_reward.h"
#include "engines/scripts/json_lines_child.h"

namespace troupe {
namespace {

class CommandGrader final : public Grader {
 public:
  explicit CommandGrader(const RewardSettings& settings)
      : child_(settings.command, settings.folder, settings.scripts), timeout_seconds_(settings.timeout_seconds) {}

  nlohmann::ordered_json call(const nlohmann::ordered_json& request) override {
    nlohmann::ordered_json reply = child_.call(request, timeout_seconds_);
    // Restart the child: if this was a stray print, the real reply would be read as the next group's.
    if (!reply.contains("scores") && !reply.contains("error")) {
      child_.fail(R"(wrote a JSON object with neither "scores" nor "error"; print to standard error instead)");
    }
    return reply;
  }

  HelperDescription describe() override { return child_.describe(timeout_seconds_); }

 private:
  JsonLinesChild child_;
  double timeout_seconds_;
};

}  // namespace

std::shared_ptr<Reward> make_command_reward(const RewardSettings& settings) {
  for (const std::string& file : settings.files) {
    if (std::error_code ignored; !std::filesystem::exists(file, ignored)) {
      throw InputError(file + ": no such file or folder; take it out of the reward's files");
    }
  }
  return make_remote_reward(settings, "the reward '" + part_name(settings) + "'",
                            [&] { return std::make_unique<CommandGrader>(settings); });
}

}  // namespace troupe
