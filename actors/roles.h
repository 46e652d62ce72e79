#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>

#include "actors/runtime/reply.h"
#include "messages/checkpoint.h"
#include "messages/requests.h"

namespace troupe {

/// The reference and the teacher are frozen, and take only `forward`.
enum class Trainer : std::uint8_t { policy, critic, reference, teacher };

/// The actors as a driver sees them, without CAF. Their headers say what each request does. A request that fails is
/// never answered: the controller ends the run instead, unless the reply has an `otherwise`. The generator's partial
/// groups and usage are answered even so, since a driver needs them to complete its step and save.
class Roles {
 public:
  virtual ~Roles() = default;

  virtual Reply<SampledGroup> generate(GenerateRequest request) = 0;
  virtual Reply<PartialGroups> partial_groups() = 0;
  virtual Reply<GeneratorUsage> generator_usage() = 0;
  virtual Reply<GroupScores> score(ScoreRequest request) = 0;

  virtual Reply<ForwardResult> forward(Trainer trainer, ForwardRequest request) = 0;
  virtual Reply<AccumulateResult> accumulate(Trainer trainer, AccumulateRequest request) = 0;
  virtual Reply<StepResult> step(Trainer trainer, const StepRequest& request) = 0;
  virtual Reply<TrainerState> state(Trainer trainer, StateRequest request) = 0;
  virtual Reply<Done> restore(Trainer trainer, TrainerState state) = 0;

  /// Creates or frees one of the models that a server's trainers host.
  virtual Reply<Done> change_models(Trainer /*trainer*/, const ModelChoice& /*choice*/) {
    throw std::logic_error("there is one model");
  }

  /// A snapshot of the policy's weights.
  virtual Reply<WeightSnapshot> snapshot(SnapshotRequest request) = 0;
  virtual void publish(const WeightSnapshot& weights) = 0;

  /// Answers once the checkpoint is complete on disk. Saves are made in order.
  virtual Reply<Done> save(Checkpoint checkpoint) = 0;

  /// Runs `job`, which must not throw, on a thread that has nothing else to do. The end of the run interrupts it.
  virtual Reply<Done> in_background(std::function<void()> job) = 0;

  /// Reports the run's state: "running", "paused", "suspended" or "stopping".
  virtual void announce(const char* state) = 0;
};

}  // namespace troupe
