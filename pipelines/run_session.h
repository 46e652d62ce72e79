#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/runtime/live_run.h"
#include "engines/scripts/wandb_follower.h"
#include "pipelines/checkpoints/run_checkpoints.h"
#include "pipelines/deploy/run_driver.h"
#include "pipelines/job.h"
#include "pipelines/monitor/suspension.h"
#include "pipelines/run_folder/run_files.h"
#include "pipelines/run_folder/run_recorder.h"

namespace troupe {

/// One launch of a training run, as its folder sees it: the lock, the log, the records, the checkpoints, the monitor
/// and the exported model. It must outlive the deployment, so that the monitor shows the workers' last states.
class RunSession {
 public:
  /// `warnings` are from planning, for the log. Throws InputError: a new run that is refused leaves no folder, and a
  /// resume that is refused changes nothing.
  RunSession(const RunPlan& plan, bool resume, std::vector<std::string> warnings, const TrainOptions& options);

  /// Opens the records, and places the roles.
  std::unique_ptr<Deployment> deploy();

  /// Call these three only after `deploy`.
  [[nodiscard]] RunServices services();
  [[nodiscard]] RunObserver& observer() { return *launch_->recorder; }
  [[nodiscard]] std::int64_t evaluated_step() const { return launch_->recorder->latest_evaluation().first; }

  [[nodiscard]] const RunCheckpoints& checkpoints() const { return checkpoints_; }

  /// Exports the newest completed version however the run ended, and tells consoles. The deployment must still live.
  TrainResult finish(TrainResult result);

  /// For an exception from `deploy` or the run. An InputError is thrown again.
  TrainResult fail(const std::exception_ptr& exception);

  /// Comes last. A new run that was stopped with nothing to save leaves no folder.
  void close(const TrainResult& result);

 private:
  /// Must be destroyed before the folder is discarded.
  struct Launch {
    Launch(const RunFolder& folder, const Network& network, RunObserver& observer, bool saves_on_suspend);

    KeysFile keys;
    LiveRun live;
    std::unique_ptr<RunObserver> monitor;
    std::optional<SaveOnSuspend> suspension;
    std::optional<WandbFollower> wandb;  ///< It outlives the recorder, and so sees every row.
    std::optional<RunRecorder> recorder;
  };

  void open_folder(bool resume, std::vector<std::string> warnings);
  void export_model(TrainResult& result);
  [[noreturn]] void refuse(const InputError& error);

  const RunPlan& plan_;
  std::stop_token stop_;
  RunObserver nobody_;
  RunObserver& observer_;
  Network network_;
  RunCheckpoints checkpoints_;
  std::optional<std::filesystem::path> earlier_model_;  ///< Where a failed launch's model/ is to be kept.
  std::optional<RunFolder> folder_;
  std::optional<LogFile> log_;
  std::optional<std::stop_callback<void (*)()>> on_stop_;
  std::optional<Launch> launch_;
};

}  // namespace troupe
