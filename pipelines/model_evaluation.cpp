#include "pipelines/model_evaluation.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <system_error>

#include "engines/ops/cpu/thread_pool.h"
#include "engines/support/append_file.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/deploy/inline_deployment.h"
#include "pipelines/deploy/run_driver.h"
#include "pipelines/plan/sft_plan.h"
#include "pipelines/rl/episodes.h"
#include "pipelines/rl/evaluation.h"
#include "pipelines/run_folder/run_folder.h"
#include "pipelines/run_folder/sample_lines.h"
#include "pipelines/supervised.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// A run's own eval_samples.jsonl, or an earlier evaluation's, is never overwritten.
fs::path new_eval_samples_file(const fs::path& folder) {
  fs::create_directories(folder);
  const fs::path first = folder / eval_samples_file;
  const int created = holds_run(folder) ? -1 : ::open(first.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (created >= 0) ::close(created);
  return created >= 0 ? first : new_eval_folder(folder) / eval_samples_file;
}

class EvalSampleWriter final : public RunObserver {
 public:
  explicit EvalSampleWriter(const Config& config) : with_tokens_(config.log_samples == LogSamples::tokens) {
    if (config.log_samples == LogSamples::none) return;
    try {
      file_.emplace(new_eval_samples_file(config.run_dir.empty() ? fs::current_path() : fs::path(config.run_dir)));
      spdlog::info("the responses go to {}", file_->path().string());
    } catch (const std::system_error& error) {
      spdlog::warn("the responses are not saved ({}); run.dir=PATH gives them another folder", error.what());
    }
  }

  void on_eval_samples(std::int64_t step, const std::string& source, std::span<const TrainedSample> samples) override {
    if (file_) file_->append(eval_sample_lines(step, source, samples, with_tokens_));
  }

 private:
  bool with_tokens_;
  std::optional<AppendFile> file_;
};

TrainResult evaluate_rl(const RunPlan& plan) {
  const Config& config = plan.config;
  const std::shared_ptr<EngineMaker> maker = planned_engines(plan);
  const GivenEngines engines{.inference = maker->make_inference_engine(),
                             .reward = maker->make_reward(),
                             .teacher = plan.teacher ? maker->make_teacher() : nullptr};
  // A model that is split over GPUs may fit none of them whole.
  const Placement loaded =
      config.generator.tensor_parallel > 1 ? Placement{.dtype = config.placement.dtype} : config.placement;
  const WeightSnapshot weights{.tensors = load_policy(plan.policy.source, loaded, config.rl.seed)};
  EvalSampleWriter writer(config);
  return run_driver(*inline_deployment(engines), [&](const auto& /*checkpoint*/) {
    return std::make_shared<EvalDriver>(Evaluation(config.rl, plan.data.eval, Episodes::under(plan.data.episodes)),
                                        weights, writer);
  });
}

/// A supervised run of no steps, with a frozen trainer.
TrainResult evaluate_supervised(const RunPlan& plan) {
  struct Listener final : RunObserver {
    void on_evaluation(std::int64_t /*step*/, const Metrics& metrics) override { heard = metrics; }
    Metrics heard;
  } listener;
  SftSettings settings = sft_settings(plan.config);
  settings.steps = 0;
  limit_cores(plan.config.threads.value_or(0));
  const GivenEngines engines{
      .policy = make_frozen_policy(plan.config, plan.policy.source),
      .reference = plan.reference ? make_reference(plan.config, plan.reference->source) : nullptr};
  TrainResult result = run_driver(*inline_deployment(engines), [&](const auto& /*checkpoint*/) {
    return supervised_pipeline(plan, settings, listener);
  });
  result.initial_evaluation = listener.heard;
  return result;
}

}  // namespace

Metrics evaluate_model(const RunPlan& plan) {
  const TrainResult result = is_supervised(plan.config.kind) ? evaluate_supervised(plan) : evaluate_rl(plan);
  if (result.ending != Ending::done) throw std::runtime_error(result.failure);
  return result.initial_evaluation;
}

}  // namespace troupe
