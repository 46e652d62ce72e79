#include "pipelines/driver/driver_shell.h"

#include <utility>

#include "pipelines/driver/saving.h"

namespace troupe {
namespace {

bool is_due(std::int64_t step, std::int64_t every, std::int64_t last) {
  return step == last || (every > 0 && step % every == 0);
}

}  // namespace

DriverShell::DriverShell(const ShellSettings& settings, RunObserver& observer, const DriverStart& start)
    : settings_(settings),
      observer_(&observer),
      saves_(start.saves),
      resumes_(start.from.has_value()),
      from_(start.from ? start.from : start.trainers),
      rows_(observer) {
  if (start.from) weights_.version = saved_ = start.from->step;
  // A stopped run can be ended by lowering its steps, and its last step is then owed an evaluation.
  evaluate_ = start.lacks_evaluation && weights_.version == settings_.steps && evaluates(weights_.version);
}

void DriverShell::resume(ShellState state) {
  steered_lr_ = state.steered_lr;
  for (auto& [step, row] : state.held_rows) rows_.add_step(step, std::move(row), /*awaits_evaluation=*/false);
  if (!state.waiting_row) return;
  // If earlier rows were held, the checkpoint's own row may be waiting only for them, and not for an evaluation of its
  // own.
  evaluate_ = state.held_rows.empty() ? settings_.evaluation != EvaluationMode::none : evaluates(weights_.version);
  rows_.add_step(weights_.version, std::move(*state.waiting_row), evaluate_);
}

/// The loop is a task of its own, so that a stop or a suspension need not wait for whatever the loop waits for.
Task<> DriverShell::run(Roles& roles) {
  open_roles_ = &roles;
  roles_.emplace(roles);
  if (!stop_) loop_.emplace(loop()).start();
  while (phase_ != Phase::ended && !can_stop()) {
    if (suspend_ && !stop_ && is_at_completed_step()) {
      co_await suspend();
    } else {
      co_await run_woken_;
    }
  }
  if (phase_ != Phase::ended) co_await stop();
  co_return {};
}

void DriverShell::complete(TrainResult& result) {
  result.weights = weights_;
  if (result.ending == Ending::done && stopped_) result.ending = Ending::stopped;
  rows_.flush();
}

Task<> DriverShell::start() {
  if (from_) {
    Checkpoint checkpoint = *std::exchange(from_, {});
    const Reply<Done> policy = roles_->restore(Trainer::policy, std::move(checkpoint.policy));
    if (checkpoint.critic) co_await roles_->restore(Trainer::critic, std::move(*checkpoint.critic));
    co_await policy;
  }
  weights_ = co_await roles_->snapshot({.version = weights_.version});
  step_time_ = {};
  if (!resumes_) {
    evaluate_ = evaluates(0);
    rows_.add_step(0, {}, evaluate_);
  }
  co_return {};
}

Task<bool> DriverShell::next_step() {
  if (weights_.version >= settings_.steps) {
    co_await finish();
    co_return false;
  }
  co_await between_steps();
  enter(Phase::training);
  co_return true;
}

Task<> DriverShell::begin_update() {
  co_await not_suspended_;
  if (stopped_) co_await std::suspend_always{};
  enter(Phase::updating);
  co_return {};
}

void DriverShell::end_step(WeightSnapshot weights, Metrics& metrics, std::span<const TrainedSample> samples) {
  weights_ = std::move(weights);
  const std::int64_t step = weights_.version;
  metrics["time/step"] = std::exchange(step_time_, {}).seconds();
  metrics["time/checkpoint"] = std::exchange(save_seconds_, 0.0);
  observer_->on_step(step, metrics, samples);
  evaluate_ = evaluate_ || evaluates(step);
  rows_.add_step(step, metrics, evaluate_);
  if (saves_ && is_due(step, settings_.checkpoint_every, settings_.steps)) save_as_.emplace();
  enter(Phase::between_steps);
}

Task<> DriverShell::settle(Task<> work) {
  enter(Phase::settling);
  work.start();
  if (!work.done() && can_stop()) run_woken_.notify();  // A role that the work needs has failed during the update.
  co_await work;
  idle_seconds_ += phase_time_.seconds();
  if (!stopped_) enter(Phase::between_steps);
  co_return {};
}

Task<> DriverShell::between_steps() {
  while (true) {
    co_await yield_to_commands();
    const bool evaluates_first = evaluate_ && settings_.evaluation == EvaluationMode::on_policy;
    if (!save_as_.empty() && weights_.version > 0 && !evaluates_first) {
      co_await save_now();
    } else if (evaluate_) {
      co_await start_evaluation();
    } else if (pause_) {
      enter(Phase::paused);
      roles_->announce("paused");
      co_await loop_woken_;
    } else {
      co_return {};
    }
  }
}

/// The last checkpoint comes after the last evaluation, so that resuming it has nothing left to do.
Task<> DriverShell::finish() {
  if (evaluate_) {
    co_await yield_to_commands();
    co_await start_evaluation();
    co_await *evaluating_;
    co_await yield_to_commands();
    if (saves_) save_as_.emplace();
  }
  enter(Phase::ending);
  if (!save_as_.empty() && weights_.version > 0) co_await start_save(*roles_);
  co_await finish_saves();
  enter(Phase::ended);
  run_woken_.notify();
  co_return {};
}

/// The loop calls it where the trainers are at a completed step. It waits out a suspension, and after a command to stop
/// it never returns.
Task<> DriverShell::yield_to_commands() {
  if (!stopped_) enter(Phase::between_steps);
  if (stop_ || suspend_) run_woken_.notify();
  if (stop_) co_await std::suspend_always{};
  co_await not_suspended_;
  co_return {};
}

/// Saves while `not_suspended_` holds the loop, so that the process can be suspended, or killed, at no loss.
Task<> DriverShell::suspend() {
  not_suspended_.close();
  if (has_unsaved_changes()) {
    save_as_.emplace();
    co_await start_save(*open_roles_);
  }
  if (saving_) co_await *saving_;
  if (suspend_ && !stop_) open_roles_->announce("suspended");
  while (suspend_ && !stop_) co_await run_woken_;
  if (stop_) co_return {};
  open_roles_->announce("running");
  // The gate opens from a later message. Opened from here, an exception in the loop would end `run` too.
  open_roles_->in_background([] {}).then([this](Done) {
    if (!suspend_ && !stop_) not_suspended_.open();
  });
  co_return {};
}

Task<> DriverShell::stop() {
  const bool has_news = settings_.has_rollouts || has_unsaved_changes() || !save_as_.empty();
  const bool saves = can_save() && has_news && !stop_unsaved_;
  if (saves && phase_ == Phase::settling) {
    observer_->on_warning("the round under way cannot end, so from step " + std::to_string(weights_.version) +
                          " on a resumed run will differ from one that never failed");
  }
  stopped_ = true;
  roles_->close();
  enter(Phase::ending);
  if (saves) {
    save_as_.emplace();
    co_await start_save(*open_roles_);
  }
  co_await finish_saves();
  co_return {};
}

/// Training waits here for the previous evaluation, so at most one old version is ever pinned.
Task<> DriverShell::start_evaluation() {
  enter(Phase::evaluating);
  if (evaluating_) co_await *evaluating_;
  idle_seconds_ += phase_time_.seconds();
  co_await yield_to_commands();
  evaluate_ = false;
  evaluated_ = weights_.version;
  rows_.await_evaluation(evaluated_);
  enter(Phase::evaluating);
  evaluating_.emplace(run_evaluation()).start();
  if (settings_.evaluation != EvaluationMode::overlapped) co_await *evaluating_;

  // The last step is saved in any case.
  const bool is_saved = saved_ == weights_.version || !save_as_.empty() || weights_.version == settings_.steps;
  if (!settings_.saves_best || !can_save() || is_saved) co_return {};
  co_await yield_to_commands();
  co_await save_now(/*only_if_best=*/true);
  co_return {};
}

Task<> DriverShell::run_evaluation() {
  const Version version = weights_.version;
  const Metrics metrics = co_await evaluate(weights_);
  observer_->on_evaluation(version, metrics);
  rows_.add_evaluation(version, metrics);
  changed_ = true;
  best_candidate_woken_.notify();
  save_woken_.notify();
  loop_woken_.notify();
  co_return {};
}

Task<> DriverShell::save_now(bool only_if_best) {
  enter(Phase::saving);
  co_await start_save(*roles_, only_if_best);
  save_seconds_ += phase_time_.seconds();
  co_return {};
}

/// Waits for the previous save, and for the trainers to copy their state. The rest goes on in the background.
Task<> DriverShell::start_save(Roles& roles, bool only_if_best) {
  if (saving_) co_await *saving_;
  // The trainers hold one copy at a time, except for a suspension, which cannot wait for an evaluation.
  while (best_candidate_ && rows_.waits_before(best_candidate_step_ + 1) && !stop_ && !suspend_) co_await loop_woken_;
  if (best_candidate_ && (only_if_best || !suspend_)) co_await *best_candidate_;

  Checkpoint checkpoint{.step = weights_.version, .only_if_best = only_if_best};
  const Reply<TrainerState> policy = roles.state(Trainer::policy, {});
  if (settings_.has_critic) {
    checkpoint.critic = with_finite_weights(co_await roles.state(Trainer::critic, {}), role::critic);
  }
  checkpoint.policy = with_finite_weights(co_await policy, role::policy);
  if (only_if_best) {
    best_candidate_step_ = weights_.version;
    best_candidate_.emplace(save(std::move(checkpoint), {""})).start();
  } else {
    saved_ = weights_.version;
    changed_ = false;
    saving_.emplace(save(std::move(checkpoint), std::exchange(save_as_, {}))).start();
  }
  co_return {};
}

Task<> DriverShell::save(Checkpoint checkpoint, std::set<std::string> names) {
  Checkpoint saved = std::move(checkpoint);  // A parameter would hold the tensors until the task is destroyed.
  const std::int64_t step = saved.step;
  ShellState state{.steered_lr = steered_lr_};
  StateWriter write_state = co_await capture_state(*open_roles_, step);

  if (saved.only_if_best) {
    while (!stop_ && rows_.waits_before(step + 1)) co_await best_candidate_woken_;
    if (rows_.waits_before(step + 1)) co_return {};
  }
  // Older weights are not in the checkpoint, so their evaluations could not be run again.
  while (!stop_ && !suspend_ && rows_.waits_before(step)) co_await save_woken_;
  if (stop_ && rows_.waits_before(step)) {
    observer_->on_warning("the run stopped before the evaluation of version " + std::to_string(evaluated_) +
                          " ended, so that step's row goes without it");
    rows_.flush_before(step);
  }
  state.held_rows = rows_.held_before(step);
  state.waiting_row = rows_.waiting(step);
  saved.amid_evaluation = !state.held_rows.empty();
  saved.loop = std::exchange(write_state, nullptr)(state);

  if (names.size() > 1) names.erase("");
  for (const std::string& name : names) {
    saved.name = name;
    co_await open_roles_->save(saved);
  }
  co_return {};
}

Task<> DriverShell::finish_saves() {
  if (best_candidate_) co_await *best_candidate_;
  if (saving_) co_await *saving_;
  co_return {};
}

void DriverShell::enter(Phase phase) {
  phase_ = phase;
  phase_time_ = {};
}

bool DriverShell::evaluates(Version version) const {
  return settings_.evaluation != EvaluationMode::none &&
         (version == 0 || is_due(version, settings_.eval_every, settings_.steps));
}

/// Whether the trainers and the pipeline are both at `weights_`, and the loop is not starting a save.
bool DriverShell::is_at_completed_step() const {
  return phase_ != Phase::updating && phase_ != Phase::settling && phase_ != Phase::saving && phase_ != Phase::ending;
}

bool DriverShell::can_stop() const {
  return stop_ && (phase_ == Phase::settling ? stop_unsaved_ || stop_unsettled_ : is_at_completed_step());
}

}  // namespace troupe
