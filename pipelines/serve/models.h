#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engines/support/stopwatch.h"
#include "pipelines/driver/run_observer.h"
#include "pipelines/serve/pass_plan.h"
#include "pipelines/serve/results.h"
#include "pipelines/serve/samplers.h"
#include "pipelines/serve/saved_models.h"
#include "pipelines/serve/sequencer.h"

namespace troupe {

struct SaveOperation {
  SavedPath path;
  bool overwrite = false;
  std::optional<std::int64_t> ttl_seconds;
  Metadata metadata;
  Encrypt encrypt;
};

struct SamplerOperation {
  std::int64_t number = 0;
  bool inflight = false;
};

struct LoadOperation {
  SavedPath path;
  bool optimizer = false;
};

/// A request that was refused still uses up its sequence number.
struct RefusedOperation {
  std::string cause;
  bool backward = false;  ///< It was to be part of the next step's batch.
};

using ModelOperation =
    std::variant<RefusedOperation, Pass, OptimizerSettings, SaveOperation, SamplerOperation, LoadOperation>;

/// Counts the models that had unsaved steps when the server began to stop. One that had diverged is no loss.
struct ClosingTally {
  std::int64_t saved = 0;
  std::int64_t lost = 0;
};

struct ModelsSettings {
  ModelLimits limits;
  ModelLimits critic_limits;
  std::int64_t most = 1;
  std::int64_t last_step = 0;  ///< The last step that the run folder has recorded.
};

/// The models that a server's clients train. Each carries out its operations one at a time, by their sequence numbers.
class Models {
 public:
  Models(RoleClient& roles, const SavedModels& saved, Samplers& samplers, RunObserver& observer,
         ModelsSettings settings);

  /// These also know models that have been unloaded. All but `contains` throw NotFound for an unknown id.
  [[nodiscard]] bool contains(const std::string& id) const { return models_.contains(id); }
  [[nodiscard]] const ModelInfo& info(const std::string& id) const { return find(id).info; }
  [[nodiscard]] bool has_seen(const std::string& id, std::int64_t number) const;
  [[nodiscard]] std::int64_t missing(const std::string& id) const { return find(id).operations.missing(); }
  [[nodiscard]] bool is_stuck(const std::string& id) const { return find(id).operations.is_stuck(); }
  /// With the time of each one's last operation.
  [[nodiscard]] std::vector<std::pair<ModelInfo, std::int64_t>> list() const;

  /// The id must be new. Throws InputError if there is no room.
  void create(const ModelInfo& info, const std::optional<LoadOperation>& start, const OnResult& on_result);
  void submit(const std::string& id, std::int64_t number, ModelOperation operation, OnResult on_result);

  /// These wait for the operations that can run. `unload` is what a client asks for, and so saves nothing. The end of a
  /// session first saves each model that has unsaved steps, and keeps it loaded while the disk write fails.
  void unload(const std::string& id, const Problem& reason, OnResult on_result);
  void end_session(const std::string& session, const Problem& reason);
  void retry_unloading();

  /// Saves and unloads every model once its current operation is done, and takes no more.
  void close(const Problem& reason, std::function<void()> then);
  [[nodiscard]] ClosingTally tally() const { return tally_; }

  void lose_all(const Problem& reason);

  /// Fails the operations that have waited `seconds` for an earlier one.
  void abandon_gaps(double seconds);

 private:
  struct Queued {
    ModelOperation operation;
    OnResult on_result;
  };

  /// Totals since the last optimiser step.
  struct Sums {
    double loss = 0;
    std::int64_t tokens = 0;
    std::int64_t datums = 0;
    std::optional<Problem> spoilt;  ///< A backward pass was refused, or failed perhaps half way.
  };

  struct Model {
    ModelInfo info;
    std::int64_t number = 0;
    Sequencer<Queued> operations;
    bool busy = true;
    bool has_stepped = false;           ///< Since it was created, or loaded a checkpoint.
    std::optional<SavedPath> saved_as;  ///< A checkpoint of its present state.
    std::optional<Problem> leaving;
    bool discarded = false;            ///< Its client has asked for it to be unloaded.
    std::optional<Problem> overstays;  ///< Why it was being unloaded, when its save failed on disk.
    std::vector<OnResult> on_left;
    std::optional<Problem> gone;
    Stopwatch quiet;
    std::int64_t last_operation_time = 0;
    Sums sums;
  };

  [[nodiscard]] const Model& find(const std::string& id) const;
  void advance(Model& model);
  [[nodiscard]] bool is_saved(const Model& model) const;
  [[nodiscard]] bool has_unsaved_steps(const Model& model) const;
  void leave(Model& model);
  void remove(Model& model, const Problem& reason);
  void report_if_closed();

  static void run(Model& model, const RefusedOperation& operation, const OnResult& finish);
  void run(Model& model, Pass pass, const OnResult& finish);
  void find_records(Pass& pass);
  void compute(Model& model, const std::shared_ptr<PassPlan>& plan, bool backward, const OnResult& finish,
               const OnProblem& fail);
  void run(Model& model, const OptimizerSettings& optimizer, const OnResult& finish);
  void run(Model& model, const SaveOperation& operation, const OnResult& finish);
  void run(Model& model, const SamplerOperation& operation, const OnResult& finish);
  void run(Model& model, const LoadOperation& operation, const OnResult& finish);
  void record_step(const Model& model, const Sums& sums, double lr, double grad_norm);

  RoleClient& roles_;
  const SavedModels& saved_;
  Samplers& samplers_;
  RunObserver& observer_;
  ModelsSettings settings_;
  std::map<std::string, Model> models_;  ///< Never erased from, so callbacks may refer to them.
  std::int64_t step_;
  Stopwatch step_time_;
  std::optional<Problem> closed_;
  std::function<void()> on_closed_;
  ClosingTally tally_;
  bool explained_stable_reinforce_ = false;
};

}  // namespace troupe
