#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "actors/driver.h"
#include "engines/support/stopwatch.h"
#include "pipelines/driver/run_observer.h"
#include "pipelines/sft/batches.h"

namespace troupe {

/// The loop of supervised fine-tuning. It needs only the policy's trainer, and saves in the background.
class SftDriver final : public Driver {
 public:
  /// `saves` says whether there is anywhere to keep checkpoints.
  SftDriver(const SftSettings& settings, SftData data, RunObserver& observer, bool saves = false,
            std::optional<Checkpoint> from = std::nullopt);

  Task<> run(Roles& roles) override;
  [[nodiscard]] RoleStatus status() const override;
  CommandReply steer(Roles& roles, const Command& command) override;
  bool save_after(Roles& roles, const Failure& failure) override;

  /// The version that the last completed step made.
  [[nodiscard]] const WeightSnapshot& weights() const { return weights_; }

  /// Whether `run` returned early because it was told to stop.
  [[nodiscard]] bool stopped() const { return stop_ && (evaluate_ || weights_.version < settings_.steps); }

 private:
  enum class Phase : std::uint8_t { starting, training, evaluating, saving, paused, ending };

  struct LossSum {
    double loss = 0.0;
    double tokens = 0.0;
  };

  // sft_driver.cpp
  Task<> train_step(Roles& roles);
  Task<> between_steps(Roles& roles);
  Task<> evaluate(Roles& roles);
  Task<LossSum> sum_loss(Roles& roles, const ExampleSource& examples);
  Task<> start_save(Roles& roles, bool only_if_best = false);
  Task<> suspend(Roles& roles);
  void check_update(bool applied);
  void enter(Phase phase);

  // sft_steering.cpp
  CommandReply take(Roles& roles, const Command& command);
  [[nodiscard]] std::int64_t next_completed_step() const;

  SftSettings settings_;
  SftData data_;
  RunObserver* observer_;
  bool saves_;
  std::optional<TrainerState> restored_;  ///< Until the trainer has it.
  WeightSnapshot weights_;
  std::optional<ExampleBatch> next_batch_;
  Metrics row_;  ///< Of the last step, until its evaluation has ended.
  std::int64_t skipped_streak_ = 0;
  Version evaluated_ = -1;
  bool unsaved_ = false;

  // What is to happen between this step and the next.
  bool evaluate_ = false;
  bool pause_ = false;
  bool stop_ = false;
  bool suspend_ = false;
  bool offer_best_ = false;
  std::set<std::string> save_as_;  ///< The empty name is that of an ordinary checkpoint.
  std::optional<double> steered_lr_;

  Phase phase_ = Phase::starting;
  Stopwatch phase_time_;
  Stopwatch step_time_;
  double save_seconds_ = 0.0;
  Signal ordered_;
  std::optional<Reply<Done>> saving_;
};

}  // namespace troupe
