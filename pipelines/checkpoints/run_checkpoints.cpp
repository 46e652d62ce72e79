#include "pipelines/checkpoints/run_checkpoints.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "engines/rewards/classifier_files.h"
#include "engines/support/files.h"
#include "engines/support/open_folder.h"
#include "engines/support/stopwatch.h"
#include "pipelines/checkpoints/fixed_settings.h"
#include "pipelines/run_folder/run_recorder.h"

namespace troupe {
namespace {

constexpr const char* settings_file = "settings.json";
constexpr const char* initial_evaluation_file = "initial_evaluation.json";

}  // namespace

RunCheckpoints::RunCheckpoints(const RunPlan& plan)
    : config_(plan.config),
      models_{.policy = plan.policy.source, .lora = plan.config.lora, .seed = plan.config.rl.seed},
      settings_(fixed_settings(plan)) {
  if (plan.critic) models_.critic = plan.critic->source;
  if (config_.kind != RunKind::reward_model) return;
  models_.policy = as_classifier(plan.policy.source, *plan.policy.text, config_.data.chat_template);
  models_.is_reward_model = true;
}

bool RunCheckpoints::check_resume(Diagnostics& diagnostics) {
  checked_ = store_.search();
  if (!checked_->newest) return false;
  const auto& [folder, manifest] = *checked_->newest;
  settings_ = check_fixed_settings(read_file(folder / settings_file), settings_, config_, diagnostics);
  if (config_.rl.steps < manifest.step) {
    const bool counts_steps = config_.places.contains("run.steps");
    std::string key = config_.epochs && !is_supervised(config_.kind) ? "run.epochs" : "run.steps";
    if (is_supervised(config_.kind) && !counts_steps) key = kind_name(config_.kind) + ".epochs";
    diagnostics.refuse(config_.place(key), key,
                       fmt::format("ends the run at step {} but the checkpoint is of step {}; raise it",
                                   config_.rl.steps, manifest.step));
  }
  return true;
}

void RunCheckpoints::save(const Checkpoint& checkpoint) {
  if (checkpoint.only_if_best && !is_new_best(checkpoint.step)) return;
  const Stopwatch stopwatch;
  std::filesystem::path folder;
  try {
    folder = store_.add(checkpoint.step, checkpoint.name, [&](const std::filesystem::path& draft) {
      write_checkpoint(draft, checkpoint, models_,
                       {{settings_file, settings_},
                        {initial_evaluation_file, metrics_json(std::nullopt, recorder_->initial_evaluation())}});
      recorder_->sync();
    });
  } catch (const std::system_error& error) {
    const std::string fallback = newest_.empty() ? "start again" : "go on from " + newest_.filename().string();
    throw std::runtime_error(
        fmt::format("the checkpoint of step {} cannot be saved: {}; once that is mended, --resume will {}",
                    checkpoint.step, error.what(), fallback));
  }
  settings_of_.erase(folder);
  if (checkpoint.step >= newest_step_) {
    newest_ = folder;
    newest_step_ = checkpoint.step;
  }
  spdlog::info("saved {} in {:.1f} s{}", with_real_paths(folder), stopwatch.seconds(),
               checkpoint.only_if_best ? ", as the best so far by " + config_.best_by() : "");
  if (checkpoint.amid_evaluation) return;
  try {
    std::vector<std::filesystem::path> spared{config_.model_path, config_.critic_path.value_or(""),
                                              config_.reference_path.value_or(""), config_.teacher_path.value_or("")};
    for (const Best& best : find_bests()) spared.push_back(best.folder);
    store_.rotate(config_.checkpoints_kept, spared);
  } catch (const std::system_error& error) {
    spdlog::warn("an old checkpoint cannot be removed: {}", with_real_paths(error.what()));
  }
}

std::optional<double> RunCheckpoints::merit(std::int64_t step) const {
  const std::string metric = config_.best_by();
  const std::optional<double> value = recorder_->evaluation(step, metric);
  const bool less_is_better = metric.ends_with("loss") || metric.ends_with("/kl") ||
                              metric.ends_with("/truncated_fraction") || metric.ends_with("/length_mean");
  return value && less_is_better ? std::optional(-*value) : value;
}

std::vector<RunCheckpoints::Best> RunCheckpoints::find_bests() {
  std::vector<Best> bests{{.settings = settings_}};
  std::map<std::filesystem::path, std::string> known = std::exchange(settings_of_, {});
  for (const auto& [folder, step] : store_.list()) {
    const std::optional<double> own = merit(step);
    if (!own) continue;
    try {
      const std::string& settings = settings_of_[folder] =
          known.contains(folder) ? known.at(folder) : read_file(folder / settings_file);
      const auto alike =
          std::ranges::find_if(bests, [&](const Best& best) { return evaluate_alike(best.settings, settings); });
      Best& best = alike != bests.end() ? *alike : bests.emplace_back(Best{.settings = settings});
      if (own > best.merit) best = {.folder = folder, .merit = own, .settings = best.settings};
    } catch (const std::exception&) {
      continue;  // A damaged checkpoint is not the best.
    }
  }
  return bests;
}

bool RunCheckpoints::is_new_best(std::int64_t step) {
  const std::optional<double> own = merit(step);
  if (!own && !std::exchange(told_of_missing_metric_, true)) {
    spdlog::warn("checkpoint.best: the evaluation of step {} has no {}, so that step is not kept", step,
                 config_.best_by());
  }
  return own > find_best().merit;
}

std::shared_ptr<const NamedTensors> RunCheckpoints::policy_weights(std::int64_t step) {
  const CheckpointSearch search = store_.search();
  if (!search.newest) return nullptr;
  const Checkpoint checkpoint = read_checkpoint(*search.newest, models_);
  return checkpoint.step == step ? checkpoint.policy.weights : nullptr;
}

std::optional<Checkpoint> RunCheckpoints::starting_point() const try {
  if (!config_.with_optimizer) return std::nullopt;
  WholeCheckpoint whole{.folder = config_.model_path, .manifest = verify_checkpoint(config_.model_path)};
  if (!models_.critic || config_.critic_path) whole.manifest.critic_updates.reset();
  return read_checkpoint(whole, models_);
} catch (const DamagedCheckpoint& damage) {
  throw InputError(fmt::format("model.path: is a damaged checkpoint: {}", damage.what()));
}

std::optional<Checkpoint> RunCheckpoints::rewind() {
  CheckpointSearch search = checked_ ? *std::exchange(checked_, std::nullopt) : store_.search();
  for (const auto& [folder, problem] : search.passed_over) {
    spdlog::warn("passing over {}, which is damaged: {}; it is kept under a name that starts with damaged-",
                 with_real_paths(folder), with_real_paths(problem));
  }
  store_.tidy(search);
  if (!search.newest) {
    newest_.clear();
    newest_step_ = 0;
    recorder_->rewind(0, {});
    return std::nullopt;
  }
  newest_ = search.newest->folder;
  Checkpoint checkpoint = read_checkpoint(*search.newest, models_);
  newest_step_ = checkpoint.step;
  const std::string saved = read_file(newest_ / settings_file);
  checkpoint.reward_changed = may_have_changed("reward", saved, settings_);
  checkpoint.environment_changed = may_have_changed("environment", saved, settings_);
  checkpoint.lost_rows = has_lost_rows(saved, settings_);
  recorder_->rewind(checkpoint.step, parse_metrics(read_file(newest_ / initial_evaluation_file)));
  spdlog::info("resuming from {}", with_real_paths(newest_));
  return checkpoint;
}

}  // namespace troupe
