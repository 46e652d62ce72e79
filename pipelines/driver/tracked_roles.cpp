#include "pipelines/driver/tracked_roles.h"

#include <algorithm>
#include <utility>

namespace troupe {

template <class Answer, class Ask>
Reply<Answer> TrackedRoles::watch(Wait& wait, const Ask& ask) {
  Reply<Answer> reply;
  if (closed_) return reply;
  if (wait.pending++ == 0) wait.quiet = {};
  ask().then([&wait, reply](Answer answer) {
    wait = {.pending = wait.pending - 1};
    reply.deliver(std::move(answer));
  });
  return reply;
}

const char* TrackedRoles::awaited_trainers() const {
  if (policy_.pending > 0) return critic_.pending > 0 ? "the policy and the critic" : "the policy";
  return critic_.pending > 0 ? "the critic" : nullptr;
}

double TrackedRoles::trainers_quiet_seconds() const {
  return std::min(policy_.quiet.seconds(), critic_.quiet.seconds());
}

Reply<SampledGroup> TrackedRoles::generate(GenerateRequest request) {
  return watch<SampledGroup>(rollout_, [&] { return roles_->generate(std::move(request)); });
}

Reply<PartialGroups> TrackedRoles::partial_groups() {
  return watch<PartialGroups>(rollout_, [&] { return roles_->partial_groups(); });
}

Reply<GeneratorUsage> TrackedRoles::generator_usage() {
  return watch<GeneratorUsage>(rollout_, [&] { return roles_->generator_usage(); });
}

Reply<GroupScores> TrackedRoles::score(ScoreRequest request) {
  return watch<GroupScores>(rollout_, [&] { return roles_->score(std::move(request)); });
}

Reply<ForwardResult> TrackedRoles::forward(Trainer trainer, ForwardRequest request) {
  return watch<ForwardResult>(wait_for(trainer), [&] { return roles_->forward(trainer, std::move(request)); });
}

Reply<AccumulateResult> TrackedRoles::accumulate(Trainer trainer, AccumulateRequest request) {
  return watch<AccumulateResult>(wait_for(trainer), [&] { return roles_->accumulate(trainer, std::move(request)); });
}

Reply<StepResult> TrackedRoles::step(Trainer trainer, const StepRequest& request) {
  return watch<StepResult>(wait_for(trainer), [&] { return roles_->step(trainer, request); });
}

Reply<TrainerState> TrackedRoles::state(Trainer trainer, StateRequest request) {
  return watch<TrainerState>(wait_for(trainer), [&] { return roles_->state(trainer, request); });
}

Reply<Done> TrackedRoles::restore(Trainer trainer, TrainerState state) {
  return watch<Done>(wait_for(trainer), [&] { return roles_->restore(trainer, std::move(state)); });
}

Reply<WeightSnapshot> TrackedRoles::snapshot(SnapshotRequest request) {
  return watch<WeightSnapshot>(policy_, [&] { return roles_->snapshot(request); });
}

Reply<Done> TrackedRoles::in_background(std::function<void()> job) {
  return watch<Done>(rollout_, [&] { return roles_->in_background(std::move(job)); });
}

void TrackedRoles::publish(const WeightSnapshot& weights) {
  if (!closed_) roles_->publish(weights);
}

}  // namespace troupe
