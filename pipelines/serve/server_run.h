#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "actors/runtime/live_run.h"
#include "engines/network/network.h"
#include "messages/train_result.h"
#include "pipelines/plan/run_plan.h"
#include "pipelines/run_folder/run_files.h"
#include "pipelines/run_folder/run_folder.h"
#include "pipelines/run_folder/run_recorder.h"
#include "pipelines/serve/base_models.h"
#include "pipelines/serve/saved_models.h"

namespace troupe {

class RoleClient;

/// A server without its protocol: the run folder, the monitor and the roles.
class ServerRun {
 public:
  /// `plan` must outlive it. Throws InputError.
  ServerRun(const RunPlan& plan, const std::vector<std::string>& warnings);

  [[nodiscard]] const RunPlan& plan() const { return plan_; }
  /// The one that clients train comes first.
  [[nodiscard]] const std::vector<BaseModel>& bases() const { return bases_; }
  [[nodiscard]] const SavedModels& saved() const { return saved_; }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_.path(); }
  [[nodiscard]] RunObserver& observer() { return recorder_; }
  /// The last step that an earlier server recorded in this folder.
  [[nodiscard]] std::int64_t last_step() const { return last_step_; }

  /// Connects `roles` to the actors, until the server is stopped or they fail for good. A stop lets `roles` wind down
  /// first. Whenever the actors fail, the models are lost. `on_ready` is called from another thread, each time that
  /// they have started.
  TrainResult run(RoleClient& roles, const std::stop_token& stop, const std::function<void()>& on_ready);

 private:
  const RunPlan& plan_;
  std::vector<BaseModel> bases_;
  RunFolder folder_;
  LogFile log_;
  Network network_;
  KeysFile keys_;
  SavedModels saved_;
  std::int64_t last_step_;
  LiveRun live_;
  RunObserver nobody_;
  std::unique_ptr<RunObserver> monitor_;
  RunRecorder recorder_;
};

}  // namespace troupe
