#include "pipelines/checkpoints/run_checkpoints.h"

#include <spdlog/spdlog.h>

#include <chrono>
#include <system_error>
#include <utility>

#include "engines/support/files.h"
#include "pipelines/checkpoints/fixed_settings.h"
#include "pipelines/run_recorder.h"

namespace troupe {
namespace {

constexpr const char* settings_file = "settings.json";
constexpr const char* initial_evaluation_file = "initial_evaluation.json";

}  // namespace

RunCheckpoints::RunCheckpoints(const std::filesystem::path& folder, const RunPlan& plan)
    : config_(plan.config),
      shelf_(folder),
      models_{.policy = plan.policy.source, .lora = plan.config.lora, .seed = plan.config.rl.seed},
      settings_(fixed_settings(plan)) {
  if (plan.critic) models_.critic = plan.critic->source;
}

bool RunCheckpoints::check_resume(Findings& findings) {
  checked_ = shelf_.search();
  if (!checked_->newest) return false;
  const auto& [folder, manifest] = *checked_->newest;
  settings_ = check_fixed_settings(read_file(folder / settings_file), settings_, config_, findings);
  if (config_.rl.steps < manifest.step) {
    const char* key =
        config_.kind == RunKind::sft && !config_.places.contains("run.steps") ? "sft.epochs" : "run.steps";
    findings.refuse(config_.place(key), key,
                    fmt::format("ends the run at step {} but the checkpoint is of step {}; raise it", config_.rl.steps,
                                manifest.step));
  }
  return true;
}

void RunCheckpoints::save(const Checkpoint& checkpoint) {
  const auto start = std::chrono::steady_clock::now();
  try {
    newest_ = shelf_.add(checkpoint.step, checkpoint.name, [&](const std::filesystem::path& draft) {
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
  spdlog::info("saved {} in {:.1f} s", newest_.string(),
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  try {
    shelf_.rotate(config_.checkpoints_kept);
  } catch (const std::system_error& error) {
    spdlog::warn("an old checkpoint cannot be removed: {}", error.what());
  }
}

std::shared_ptr<const NamedTensors> RunCheckpoints::policy_weights(std::int64_t step) {
  const ShelfSearch search = shelf_.search();
  if (!search.newest) return nullptr;
  const Checkpoint checkpoint = read_checkpoint(*search.newest, models_);
  return checkpoint.step == step ? checkpoint.policy.weights : nullptr;
}

std::optional<Checkpoint> RunCheckpoints::rewind() {
  ShelfSearch search = checked_ ? *std::exchange(checked_, std::nullopt) : shelf_.search();
  for (const auto& [folder, problem] : search.passed_over) {
    spdlog::warn("passing over {}, which is damaged: {}; it is kept under a name that starts with damaged-",
                 folder.string(), problem);
  }
  shelf_.tidy(search);
  if (!search.newest) {
    newest_.clear();
    recorder_->rewind(0, {});
    return std::nullopt;
  }
  newest_ = search.newest->folder;
  Checkpoint checkpoint = read_checkpoint(*search.newest, models_);
  recorder_->rewind(checkpoint.step, parse_metrics(read_file(newest_ / initial_evaluation_file)));
  spdlog::info("resuming from {}", newest_.string());
  return checkpoint;
}

}  // namespace troupe
