#pragma once

#include <cstdint>

#include "actors/roles.h"
#include "engines/support/stopwatch.h"

namespace troupe {

/// Forwards requests, and tracks which roles have yet to answer. Closing it parks the tasks that use it: a task that
/// waits for a reply cannot be destroyed while that reply may come.
class TrackedRoles final : public Roles {
 public:
  explicit TrackedRoles(Roles& roles) : roles_(&roles) {}

  /// From now on, requests go nowhere and are never answered. Earlier ones still are.
  void close() { closed_ = true; }

  /// "the policy", "the critic", both, or else null.
  [[nodiscard]] const char* awaited_trainers() const;

  /// Seconds since the trainers, or the rollout side (generator, teacher, reward, environments), last answered or got
  /// work while idle.
  [[nodiscard]] double trainers_quiet_seconds() const;
  [[nodiscard]] double rollout_quiet_seconds() const { return rollout_.quiet.seconds(); }

  Reply<SampledGroup> generate(GenerateRequest request) override;
  Reply<PartialGroups> partial_groups() override;
  Reply<GeneratorUsage> generator_usage() override;
  Reply<GroupScores> score(ScoreRequest request) override;
  Reply<ForwardResult> forward(Trainer trainer, ForwardRequest request) override;
  Reply<AccumulateResult> accumulate(Trainer trainer, AccumulateRequest request) override;
  Reply<StepResult> step(Trainer trainer, const StepRequest& request) override;
  Reply<TrainerState> state(Trainer trainer, StateRequest request) override;
  Reply<Done> restore(Trainer trainer, TrainerState state) override;
  Reply<WeightSnapshot> snapshot(SnapshotRequest request) override;
  void publish(const WeightSnapshot& weights) override;
  Reply<Done> save(Checkpoint checkpoint) override { return roles_->save(std::move(checkpoint)); }
  Reply<Done> in_background(std::function<void()> job) override;
  void announce(const char* state) override { roles_->announce(state); }

 private:
  struct Wait {
    std::int64_t pending = 0;
    Stopwatch quiet;
  };

  template <class Answer, class Ask>
  Reply<Answer> watch(Wait& wait, const Ask& ask);
  Wait& wait_for(Trainer trainer) {
    if (trainer == Trainer::teacher) return rollout_;
    return trainer == Trainer::critic ? critic_ : policy_;
  }

  Roles* roles_;
  bool closed_ = false;
  Wait rollout_;
  Wait policy_;
  Wait critic_;
};

}  // namespace troupe
