#pragma once

#include <memory>
#include <stdexcept>

namespace troupe {

class InferenceEngine;
class Reward;
class TrainingEngine;

/// Makes the engines that a run's config describes. Trainers load their weights here. Mistakes throw InputError.
class EngineMaker {
 public:
  virtual ~EngineMaker() = default;

  /// The engine has no weights until some are installed.
  virtual std::shared_ptr<InferenceEngine> make_inference_engine() = 0;
  virtual std::shared_ptr<Reward> make_reward() = 0;
  virtual std::shared_ptr<TrainingEngine> make_policy() = 0;
  virtual std::shared_ptr<TrainingEngine> make_critic() = 0;

  /// The frozen model of a KL penalty or of DPO; otherwise null.
  virtual std::shared_ptr<TrainingEngine> make_reference() = 0;

  /// The frozen model that a distillation learns from.
  virtual std::shared_ptr<TrainingEngine> make_teacher() { throw std::logic_error("there is no teacher"); }
};

}  // namespace troupe
