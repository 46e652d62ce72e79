#include <utility>

#include "actors/runtime/stage.h"
#include "pipelines/rl_pipeline.h"

namespace troupe {
namespace {

class InlineCompany final : public Company {
 public:
  explicit InlineCompany(RlEngines engines) : engines_(std::move(engines)) {}

  Stage& stage() override { return *stage_; }

  //  controller ─prompts─▶ generator ─groups─▶ reward ─scores─▶ advantages ─┬─▶ critic
  //                            ▲                                            └─▶ policy
  //                            └─────────────── broadcaster ◀───── version s ─────┘
  std::optional<RunOutcome> assemble(Cast& cast, const std::stop_token& /*stop*/) override {
    caf::actor_system& system = stage_->system();
    cast.broadcaster = stage_->add(spawn_broadcaster(system));
    cast.generator = stage_->add(spawn_generator(system, engines_.inference, cast.broadcaster));
    cast.reward = stage_->add(spawn_reward(system, engines_.reward));
    if (engines_.policy) cast.policy = stage_->add(spawn_policy(system, engines_.policy, engines_.reference));
    if (engines_.critic) cast.critic = stage_->add(spawn_critic(system, engines_.critic));
    return std::nullopt;
  }

  void dismiss() override { stage_.reset(); }

  [[nodiscard]] bool is_inline() const override { return true; }

 private:
  RlEngines engines_;
  std::optional<Stage> stage_{std::in_place};
};

}  // namespace

std::unique_ptr<Company> inline_company(RlEngines engines) {
  return std::make_unique<InlineCompany>(std::move(engines));
}

}  // namespace troupe
