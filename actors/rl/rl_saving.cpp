// How the RL driver saves, stops and resumes.
#include <utility>

#include "actors/driver/saving.h"
#include "actors/rl/rl_driver.h"
#include "engines/support/error.h"

namespace troupe {

void RlDriver::take_up(const Checkpoint& checkpoint) {
  if (checkpoint.critic.has_value() != has_critic_) {
    throw InputError(std::string("algorithm.advantage: the checkpoint was saved ") +
                     (has_critic_ ? "without" : "with") + " a critic; change it back, or start a new run");
  }
  LoopState state = read_loop_state(checkpoint.loop, checkpoint.step, settings_, prompts_);
  weights_.version = checkpoint.step;
  supply_.restore(std::move(state.supply));
  health_.restore(state.health);
  steered_lr_ = state.steered_lr;
  if (steered_lr_) algorithm_.set_policy_lr(*steered_lr_);
  if (!state.waiting_row) return;
  evaluate_ = evaluation_.has_sources();
  rows_.add_step(checkpoint.step, std::move(*state.waiting_row), evaluate_);
}

Task<> RlDriver::restore_trainers() {
  Checkpoint checkpoint = *std::exchange(from_, {});
  const Reply<Done> policy = roles_->restore(Trainer::policy, std::move(checkpoint.policy));
  if (checkpoint.critic) co_await roles_->restore(Trainer::critic, std::move(*checkpoint.critic));
  co_await policy;
  co_return {};
}

/// Waits for the save before and for the trainers' copies. The rest goes on in the background.
Task<> RlDriver::start_save(Roles& roles) {
  if (saving_) co_await *saving_;
  Checkpoint checkpoint{.step = weights_.version};
  const Reply<TrainerState> policy = roles.state(Trainer::policy);
  if (has_critic_) checkpoint.critic = with_finite_weights(co_await roles.state(Trainer::critic), role::critic);
  checkpoint.policy = with_finite_weights(co_await policy, role::policy);
  saving_.emplace(save(std::move(checkpoint), std::exchange(save_as_, {}))).start();
  co_return {};
}

Task<> RlDriver::save(Checkpoint checkpoint, std::set<std::string> names) {
  Checkpoint saved = std::move(checkpoint);  // A parameter would hold the tensors until the task is destroyed.
  const std::int64_t step = saved.step;
  LoopState state{.supply = supply_.state(), .health = health_.streaks(), .steered_lr = steered_lr_};
  PartialGroups partial = co_await all_roles_->partial_groups();
  if (supply_.ledger().record().trained_steps == step) state.supply = supply_.state();
  GroupSupply::add_partial_groups(state.supply, std::move(partial));

  // Older weights are not in the checkpoint, so their evaluations could not be run again.
  while (!stop_ && rows_.waits_before(step)) co_await row_completed_;
  if (rows_.waits_before(step)) {
    observer_->on_warning("the run stopped before the evaluation of version " + std::to_string(evaluated_) +
                          " ended, so that step's row goes without it");
    rows_.flush_before(step);
  }
  state.waiting_row = rows_.waiting(step);
  saved.loop = write_loop_state(std::exchange(state, {}), settings_, prompts_);

  if (names.size() > 1) names.erase("");
  for (const std::string& name : names) {
    saved.name = name;
    co_await all_roles_->save(saved);
  }
  co_return {};
}

bool RlDriver::can_stop() const {
  if (!stop_ || algorithm_.updating()) return false;
  if (phase_ == Phase::settling) return stop_unsaved_;
  return phase_ != Phase::publishing && phase_ != Phase::saving && phase_ != Phase::ending;
}

/// The loop calls it where the trainers are at a completed step. After an order to stop, it never returns.
Task<> RlDriver::give_way_to_stop() {
  if (!stop_) co_return {};
  if (!stopped_) enter(Phase::paused);
  may_return_.notify();
  co_await std::suspend_always{};
  co_return {};
}

Task<> RlDriver::stop() {
  const bool saves = saves_ && !stop_unsaved_ && weights_.version > 0 && weights_.tensors;
  stopped_ = true;
  roles_->close();
  enter(Phase::ending);
  if (saves) {
    save_as_.emplace();
    co_await start_save(*all_roles_);
  }
  if (saving_) co_await *saving_;
  co_return {};
}

}  // namespace troupe
