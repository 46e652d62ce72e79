#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/checkpoint.h"
#include "pipelines/checkpoints/checkpoint_files.h"
#include "pipelines/plan/run_plan.h"

namespace troupe {

class RunRecorder;

/// A run's checkpoints on disk, kept consistent with its metrics and samples.
class RunCheckpoints final : public Checkpoints {
 public:
  /// Reads all the starting weights, for their checksum.
  explicit RunCheckpoints(const RunPlan& plan);

  /// Call this first. Nothing in `folder` is touched until a save or a rewind.
  void keep_in(const std::filesystem::path& folder) { store_ = CheckpointStore(folder); }

  /// Finds where the run would go on from, and refuses settings that do not fit that checkpoint. False if there is
  /// none. Throws if all are damaged.
  bool check_resume(Diagnostics& diagnostics);

  /// `recorder` must be given before a save or a rewind, and outlive them.
  void keep_in_step(RunRecorder& recorder) { recorder_ = &recorder; }

  void save(const Checkpoint& checkpoint) override;
  std::optional<Checkpoint> rewind() override;

  /// The trainers' states for a run with `model.with_optimizer`, until it has a checkpoint of its own.
  [[nodiscard]] std::optional<Checkpoint> starting_point() const;

  /// Null unless the newest intact checkpoint is of `step`. It changes nothing.
  std::shared_ptr<const NamedTensors> policy_weights(std::int64_t step);

  /// The last checkpoint that was saved or rewound to; empty if there is none.
  [[nodiscard]] const std::filesystem::path& newest() const { return newest_; }
  [[nodiscard]] std::int64_t newest_step() const { return newest_step_; }

  /// The best checkpoint by `checkpoint.best`, the newest on a tie. Empty if none was evaluated under this launch's
  /// settings.
  [[nodiscard]] std::filesystem::path best() { return find_best().folder; }

 private:
  struct Best {
    std::filesystem::path folder;
    std::optional<double> merit;
    std::string settings;
  };

  /// The metric, signed so that higher is better.
  [[nodiscard]] std::optional<double> merit(std::int64_t step) const;
  /// The best checkpoint under each evaluation setup that the run has had, since their figures cannot be compared. This
  /// launch's is first.
  [[nodiscard]] std::vector<Best> find_bests();
  [[nodiscard]] Best find_best() { return find_bests().front(); }
  [[nodiscard]] bool is_new_best(std::int64_t step);

  const Config& config_;
  CheckpointStore store_{""};
  CheckpointModels models_;
  std::string settings_;
  RunRecorder* recorder_ = nullptr;
  std::optional<CheckpointSearch> checked_;  ///< Spares the first rewind from reading every file again.
  std::filesystem::path newest_;
  std::int64_t newest_step_ = 0;
  /// Caches the settings of the checkpoints compared so far.
  std::map<std::filesystem::path, std::string> settings_of_;
  bool told_of_missing_metric_ = false;
};

}  // namespace troupe
