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

/// A run's checkpoints on disk, kept in step with its metrics and samples.
class RunCheckpoints final : public Checkpoints {
 public:
  /// It reads the starting weights whole, for their checksum.
  explicit RunCheckpoints(const RunPlan& plan);

  /// Before any other call. It touches nothing in `folder` until it saves or rewinds.
  void keep_in(const std::filesystem::path& folder) { store_ = CheckpointStore(folder); }

  /// Finds where the run would go on from, and refuses settings that do not fit that checkpoint. False if there is
  /// none. Throws if all are damaged.
  bool check_resume(Diagnostics& diagnostics);

  /// It must be given before a save or a rewind, and outlive them.
  void keep_in_step(RunRecorder& recorder) { recorder_ = &recorder; }

  void save(const Checkpoint& checkpoint) override;
  std::optional<Checkpoint> rewind() override;

  /// Null unless the newest whole checkpoint is of `step`. It changes nothing.
  std::shared_ptr<const NamedTensors> policy_weights(std::int64_t step);

  /// The last that was saved or rewound to; empty if there is none.
  [[nodiscard]] const std::filesystem::path& newest() const { return newest_; }
  [[nodiscard]] std::int64_t newest_step() const { return newest_step_; }

  /// The best by `checkpoint.best`, and of equals the newest; empty if none has been evaluated as this launch does.
  [[nodiscard]] std::filesystem::path best() { return find_best().folder; }

 private:
  struct Best {
    std::filesystem::path folder;
    std::optional<double> merit;
    std::string settings;
  };

  /// The metric, with the sign that makes more better.
  [[nodiscard]] std::optional<double> merit(std::int64_t step) const;
  /// One for each way in which the run has been evaluated, since their figures cannot be compared. This launch's is
  /// first.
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
  std::map<std::filesystem::path, std::string> settings_of_;  ///< Of the checkpoints that have been compared.
  bool told_of_missing_metric_ = false;
};

}  // namespace troupe
