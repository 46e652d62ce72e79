#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "actors/checkpoint.h"
#include "pipelines/checkpoints/checkpoint_files.h"
#include "pipelines/run_plan.h"

namespace troupe {

class RunRecorder;

/// A run's checkpoints on disk, kept in step with its metrics and samples.
class RunCheckpoints final : public Checkpoints {
 public:
  /// It touches nothing in `folder` until it saves or rewinds.
  RunCheckpoints(const std::filesystem::path& folder, const RunPlan& plan);

  /// Finds where the run would go on from, and refuses settings that do not fit that checkpoint. False if there is
  /// none. Throws if all are damaged.
  bool check_resume(Findings& findings);

  /// It must be given before a save or a rewind, and outlive them.
  void keep_in_step(RunRecorder& recorder) { recorder_ = &recorder; }

  void save(const Checkpoint& checkpoint) override;
  std::optional<Checkpoint> rewind() override;

  /// Null unless the newest whole checkpoint is of `step`. It changes nothing.
  std::shared_ptr<const NamedTensors> policy_weights(std::int64_t step);

  /// The last that was saved or rewound to; empty if there is none.
  [[nodiscard]] const std::filesystem::path& newest() const { return newest_; }

 private:
  const Config& config_;
  CheckpointShelf shelf_;
  CheckpointModels models_;
  std::string settings_;
  RunRecorder* recorder_ = nullptr;
  std::optional<ShelfSearch> checked_;  ///< Spares the first rewind from reading every file again.
  std::filesystem::path newest_;
};

}  // namespace troupe
