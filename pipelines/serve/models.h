#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "actors/run_observer.h"
#include "actors/runtime/stopwatch.h"
#include "actors/serve/datums.h"
#include "actors/serve/sequencer.h"
#include "pipelines/serve/results.h"
#include "pipelines/serve/samplers.h"
#include "pipelines/serve/saved_models.h"

namespace troupe {

struct SaveOrder {
  SavedPath path;
  bool overwrite = false;
  std::optional<std::int64_t> ttl_seconds;
  Metadata metadata;
};

struct SamplerOrder {
  std::string id;
};

struct LoadOrder {
  SavedPath path;
  bool optimizer = false;
};

/// A request that was refused is a Problem, and still takes its turn.
using ModelOrder = std::variant<Problem, Pass, OptimizerSettings, SaveOrder, SamplerOrder, LoadOrder>;

struct ModelsSettings {
  ModelLimits limits;
  std::int64_t most = 1;
  std::int64_t last_step = 0;  ///< That the run folder has recorded.
};

/// The models that a server's clients train. Each carries out its orders one at a time, by their numbers.
class Models {
 public:
  Models(RoleLine& line, const SavedModels& saved, Samplers& samplers, RunObserver& observer, ModelsSettings settings);

  /// Also of models that have been unloaded. Those that take an id throw NotFound.
  [[nodiscard]] bool contains(const std::string& id) const { return models_.contains(id); }
  [[nodiscard]] const ModelInfo& info(const std::string& id) const { return find(id).info; }
  [[nodiscard]] bool has_seen(const std::string& id, std::int64_t number) const;
  [[nodiscard]] std::int64_t missing(const std::string& id) const { return find(id).orders.missing(); }
  [[nodiscard]] bool is_stuck(const std::string& id) const { return find(id).orders.is_stuck(); }
  /// With the time of each one's last order.
  [[nodiscard]] std::vector<std::pair<ModelInfo, std::int64_t>> list() const;

  /// The id must be new. Throws InputError if there is no room.
  void create(const ModelInfo& info, const std::optional<LoadOrder>& start, const OnResult& on_result);
  void submit(const std::string& id, std::int64_t number, ModelOrder order, OnResult on_result);

  /// These wait for the orders that can run.
  void unload(const std::string& id, const Problem& reason, OnResult on_result);
  void end_session(const std::string& session, const Problem& reason);

  void lose_all(const Problem& reason);

  /// Fails the orders that have waited that long for an earlier one.
  void abandon_gaps(double seconds);

 private:
  struct Queued {
    ModelOrder order;
    OnResult on_result;
  };

  /// Since the last optimiser step.
  struct Sums {
    double loss = 0;
    std::int64_t tokens = 0;
    std::int64_t datums = 0;
    std::optional<Problem> spoilt;  ///< A backward pass failed, perhaps half way.
  };

  struct Model {
    ModelInfo info;
    std::int64_t number = 0;
    Sequencer<Queued> orders;
    bool busy = true;
    std::optional<Problem> leaving;
    std::vector<OnResult> on_left;
    std::optional<Problem> gone;
    Stopwatch quiet;
    std::int64_t last_order = 0;
    Sums sums;
  };

  [[nodiscard]] const Model& find(const std::string& id) const;
  void advance(Model& model);
  void remove(Model& model, const Problem& reason);

  static void run(Model& model, const Problem& problem, const OnResult& finish);
  void run(Model& model, const Pass& pass, const OnResult& finish);
  void run(Model& model, const OptimizerSettings& optimizer, const OnResult& finish);
  void run(Model& model, const SaveOrder& order, const OnResult& finish);
  void run(Model& model, const SamplerOrder& order, const OnResult& finish);
  void run(Model& model, const LoadOrder& order, const OnResult& finish);
  void record_step(const Model& model, const Sums& sums, double lr, double grad_norm);

  RoleLine& line_;
  const SavedModels& saved_;
  Samplers& samplers_;
  RunObserver& observer_;
  ModelsSettings settings_;
  std::map<std::string, Model> models_;  ///< Never erased from, so callbacks may refer to them.
  std::int64_t step_;
  Stopwatch step_time_;
};

}  // namespace troupe
