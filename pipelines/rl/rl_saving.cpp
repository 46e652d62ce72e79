// How the RL driver saves, stops, suspends and resumes.
#include <utility>

#include "engines/support/error.h"
#include "pipelines/driver/saving.h"
#include "pipelines/rl/rl_driver.h"

namespace troupe {

void RlDriver::take_up(const Checkpoint& checkpoint) {
  if (checkpoint.critic.has_value() != has_critic_) {
    throw InputError(std::string("algorithm.advantage: the checkpoint was saved ") +
                     (has_critic_ ? "without" : "with") + " a critic; change it back, or start a new run");
  }
  LoopState state = read_loop_state(checkpoint.loop, checkpoint.step, settings_,
                                    checkpoint.lost_rows ? std::nullopt : std::optional(prompts_));
  if (checkpoint.environment_changed || checkpoint.lost_rows) state.rollouts.forget_responses();
  if (checkpoint.reward_changed) state.rollouts.forget_scores();
  weights_.version = saved_ = checkpoint.step;
  rollouts_.restore(std::move(state.rollouts));
  health_.restore(state.health);
  steered_lr_ = state.steered_lr;
  if (steered_lr_) algorithm_.set_policy_lr(*steered_lr_);
  for (auto& [step, row] : state.held_rows) rows_.add_step(step, std::move(row), /*awaits_evaluation=*/false);
  if (!state.waiting_row) return;
  evaluate_ = state.held_rows.empty() ? evaluation_.has_sources() : evaluates(checkpoint.step);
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
Task<> RlDriver::start_save(Roles& roles, bool only_if_best) {
  if (saving_) co_await *saving_;
  // The trainers hold one copy at a time, except for a suspension, which cannot wait for an evaluation.
  while (candidate_ && rows_.waits_before(candidate_step_ + 1) && !stop_ && !suspend_) co_await ordered_;
  if (candidate_ && (only_if_best || !suspend_)) co_await *candidate_;
  Checkpoint checkpoint{.step = weights_.version, .only_if_best = only_if_best};
  const Reply<TrainerState> policy = roles.state(Trainer::policy);
  if (has_critic_) checkpoint.critic = with_finite_weights(co_await roles.state(Trainer::critic), role::critic);
  checkpoint.policy = with_finite_weights(co_await policy, role::policy);
  if (only_if_best) {
    candidate_step_ = weights_.version;
    candidate_.emplace(save(std::move(checkpoint), {""})).start();
  } else {
    saved_ = weights_.version;
    saving_.emplace(save(std::move(checkpoint), std::exchange(save_as_, {}))).start();
  }
  co_return {};
}

Task<> RlDriver::save(Checkpoint checkpoint, std::set<std::string> names) {
  Checkpoint saved = std::move(checkpoint);  // A parameter would hold the tensors until the task is destroyed.
  const std::int64_t step = saved.step;
  LoopState state{.rollouts = rollouts_.state(), .health = health_.streaks(), .steered_lr = steered_lr_};
  PartialGroups partial = co_await all_roles_->partial_groups();
  if (rollouts_.ledger().record().trained_steps == step) state.rollouts = rollouts_.state();
  RolloutScheduler::add_partial_groups(state.rollouts, std::move(partial));

  if (saved.only_if_best) {
    while (!stop_ && rows_.waits_before(step + 1)) co_await judged_;
    if (rows_.waits_before(step + 1)) co_return {};
  }
  // Older weights are not in the checkpoint, so their evaluations could not be run again.
  while (!stop_ && !suspend_ && rows_.waits_before(step)) co_await row_completed_;
  if (stop_ && rows_.waits_before(step)) {
    observer_->on_warning("the run stopped before the evaluation of version " + std::to_string(evaluated_) +
                          " ended, so that step's row goes without it");
    rows_.flush_before(step);
  }
  state.held_rows = rows_.held_before(step);
  saved.amid_evaluation = !state.held_rows.empty();
  state.waiting_row = rows_.waiting(step);
  saved.loop = write_loop_state(std::exchange(state, {}), settings_, prompts_);

  if (names.size() > 1) names.erase("");
  for (const std::string& name : names) {
    saved.name = name;
    co_await all_roles_->save(saved);
  }
  co_return {};
}

Task<> RlDriver::finish_saves() {
  if (candidate_) co_await *candidate_;
  if (saving_) co_await *saving_;
  co_return {};
}

/// Whether the trainers and the ledger are both at `weights_`, and the loop has no save in hand.
bool RlDriver::is_at_completed_step() const {
  return !algorithm_.updating() && phase_ != Phase::publishing && phase_ != Phase::settling &&
         phase_ != Phase::saving && phase_ != Phase::ending;
}

bool RlDriver::can_stop() const {
  return stop_ && (phase_ == Phase::settling ? stop_unsaved_ || stop_mid_round_ : is_at_completed_step());
}

bool RlDriver::has_unsaved_step() const {
  return saves_ && weights_.tensors && weights_.version > 0 && saved_ != weights_.version;
}

/// The loop calls it where the trainers are at a completed step. It waits out a suspension, and after an order to stop
/// it never returns.
Task<> RlDriver::give_way() {
  if (!stopped_) enter(Phase::between_steps);
  if (stop_ || suspend_) may_return_.notify();
  if (stop_) co_await std::suspend_always{};
  co_await may_go_on_;
  co_return {};
}

bool RlDriver::save_after(Roles& roles, const Failure& failure) {
  if (!saves_) return false;
  // A round needs the reward only to filter.
  stop_mid_round_ = failure.role != role::reward || settings_.rollout.filter_uniform;
  if (!stop_) order_stop(roles);
  notify_all();
  return true;
}

/// Saves while the loop is held at its gate, so that the process can be suspended, or killed, at no loss.
Task<> RlDriver::suspend() {
  may_go_on_.close();
  if (has_unsaved_step()) {
    save_as_.emplace();
    co_await start_save(*all_roles_);
  }
  if (saving_) co_await *saving_;
  if (suspend_ && !stop_) all_roles_->announce("suspended");
  while (suspend_ && !stop_) co_await may_return_;
  if (stop_) co_return {};
  all_roles_->announce("running");
  // Resumed from here, an exception in the loop would end `run` too.
  all_roles_->in_background([] {}).then([this](Done) {
    if (!suspend_ && !stop_) may_go_on_.open();
  });
  co_return {};
}

Task<> RlDriver::stop() {
  const bool saves = saves_ && !stop_unsaved_ && weights_.version > 0 && weights_.tensors;
  if (saves && phase_ == Phase::settling) {
    observer_->on_warning("the round under way cannot end, so from step " + std::to_string(weights_.version) +
                          " on a resumed run will differ from one that never failed");
  }
  stopped_ = true;
  roles_->close();
  enter(Phase::ending);
  if (saves) {
    save_as_.emplace();
    co_await start_save(*all_roles_);
  }
  co_await finish_saves();
  co_return {};
}

}  // namespace troupe
