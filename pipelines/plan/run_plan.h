#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/config/config.h"
#include "pipelines/rl/run_data.h"
#include "pipelines/sft/settings.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}

namespace troupe {

struct Actors;
class TextCodec;

struct OpenModel {
  ModelSource source;
  ModelSummary summary;
  std::shared_ptr<const TextCodec> text;
};

/// Opens a model and checks it, without reading its weights. Throws InputError.
OpenModel open_checked_model(const std::string& path, WeightAccess weights, Head head = Head::policy,
                             const std::string& base_commit = {});

/// What a run needs besides the weights. It is complete only if planning refused nothing.
struct RunPlan {
  Config config;
  OpenModel policy;
  std::optional<OpenModel> critic;
  std::optional<OpenModel> teacher;
  std::optional<OpenModel> reference;  ///< If the run has one, and it is not the starting model.
  std::shared_ptr<Reward> reward;
  RunData data;
  std::map<std::string, DataSummary> data_summaries;  ///< By key, such as `data.train` or `data.eval.NAME`.
  SftData sft;                                        ///< In place of the reward and the prompts, in a supervised run.
  std::function<Actors(caf::actor_system&)> compose;  ///< A program's own pipeline, if it has one.

  /// Of all the sources of `data.train` together, without the percentiles.
  [[nodiscard]] DataSummary train_summary() const;

  /// In tokens, over training and evaluation.
  [[nodiscard]] std::int64_t longest_prompt() const;
};

/// Checks the config, the models, the reward and every data row, going on past mistakes wherever it can.
/// It downloads no weights.
RunPlan plan_run(const std::filesystem::path& file, const std::vector<std::string>& overrides, Purpose purpose,
                 Diagnostics& diagnostics);
RunPlan plan_run(Config config, Purpose purpose, Diagnostics& diagnostics);

/// Downloads and checks the weights that planning went without, and pins their commits. Throws InputError.
void fetch_weights(RunPlan& plan);

}  // namespace troupe
