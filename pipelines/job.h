#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "actors/engine_maker.h"
#include "messages/train_result.h"
#include "pipelines/driver/run_observer.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}

namespace troupe {

struct Actors;
class PromptSource;
class TextCodec;

/// What a job does with its `run.dir`.
enum class RunFolderUse : std::uint8_t {
  create,
  resume,  ///< As --resume.
  none,    ///< The job only makes engines, and cannot `train`.
};

struct TrainOptions {
  /// Starts the actors, in this process. Left out, `actor_factories` starts them where the config places them.
  std::function<Actors(caf::actor_system&)> compose;
  RunObserver* observer = nullptr;  ///< Receives the events that the run folder records.
  std::stop_token stop;             ///< A stop request makes the run save and stop.
  bool saves_on_suspend = false;    ///< Handles SIGTSTP for the whole process, to save before it is suspended.
};

/// A config that has been checked, with its model and data. Its engines may outlive it.
class Job final : public EngineMaker {
 public:
  /// `overrides` are key=value, as on the command line. Throws one InputError that lists every mistake.
  explicit Job(const std::filesystem::path& config, const std::vector<std::string>& overrides = {},
               RunFolderUse folder = RunFolderUse::create);
  ~Job() override;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// `run.steps`, or as many as a supervised run's epochs take.
  [[nodiscard]] std::int64_t steps() const;

  /// The prompts of `data.train`. Throws InputError in a supervised job.
  [[nodiscard]] const PromptSource& prompts() const;
  [[nodiscard]] const TextCodec& text() const;

  /// Downloads any missing weights now, instead of when they are first needed.
  void fetch_weights();

  /// All that `troupe train` does, run folder and checkpoints included. A run that fails returns; one that is refused
  /// before it starts throws InputError. Only a program that runs troupe::main can be a cluster's nodes, so any other
  /// needs the inline launcher or `cluster.program`.
  TrainResult train(const TrainOptions& options = {});

  std::shared_ptr<InferenceEngine> make_inference_engine() override;
  std::shared_ptr<Reward> make_reward() override;
  std::shared_ptr<TrainingEngine> make_policy() override;
  std::shared_ptr<TrainingEngine> make_critic() override;
  std::shared_ptr<TrainingEngine> make_reference() override;
  std::shared_ptr<TrainingEngine> make_teacher() override;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe
