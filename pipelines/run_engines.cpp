#include "pipelines/run_engines.h"

#include "engines/kernels/cores.h"
#include "engines/training/training_engine.h"
#include "pipelines/cluster/cluster_company.h"

namespace troupe {
namespace {

TrainingEngineSettings trainer_settings(const Config& config, const TrainerConfig& trainer, const ModelSource& model,
                                        std::shared_ptr<RankGroup> ranks) {
  return {.model = model,
          .placement = config.placement,
          .seed = config.rl.seed,
          .micro_batch_tokens = trainer.micro_batch_tokens,
          .recompute_activations = trainer.recompute_activations,
          .ranks = std::move(ranks),
          .options = trainer.options};
}

}  // namespace

std::shared_ptr<TrainingEngine> make_policy(const Config& config, const ModelSource& model,
                                            std::shared_ptr<RankGroup> ranks) {
  return training_engines().make(config.policy.engine,
                                 trainer_settings(config, config.policy, model, std::move(ranks)));
}

std::shared_ptr<TrainingEngine> make_critic(const Config& config, const ModelSource& model,
                                            std::shared_ptr<RankGroup> ranks) {
  TrainingEngineSettings settings = trainer_settings(config, config.critic, model, std::move(ranks));
  settings.head = Head::value;
  return training_engines().make(config.critic.engine, settings);
}

std::shared_ptr<TrainingEngine> make_reference(const Config& config, const ModelSource& model) {
  if (config.rl.algorithm.kl.coef == 0.0) return nullptr;
  TrainingEngineSettings settings = trainer_settings(config, config.policy, model, nullptr);
  settings.frozen = true;
  return training_engines().make(config.policy.engine, settings);
}

std::shared_ptr<InferenceEngine> make_inference_engine(const OpenModel& model, const GeneratorConfig& generator,
                                                       Placement placement) {
  return inference_engines().make(generator.engine, {.model = model.source,
                                                     .text = model.text,
                                                     .placement = placement,
                                                     .kv_cache_bytes = generator.kv_cache_bytes(),
                                                     .max_batch = generator.max_batch,
                                                     .kv_on_update = generator.kv_on_update,
                                                     .quantization = generator.quantization,
                                                     .options = generator.options});
}

RlEngines make_engines(const RunPlan& plan, Purpose purpose) {
  const Config& config = plan.config;
  limit_cores(config.threads.value_or(0));
  RlEngines engines{.inference = make_inference_engine(plan.policy, config.generator, config.placement),
                    .reward = plan.reward};
  if (purpose == Purpose::train) {
    engines.policy = make_policy(config, plan.policy.source);
    engines.reference = make_reference(config, plan.policy.source);
  }
  if (plan.critic) engines.critic = make_critic(config, plan.critic->source);
  return engines;
}

std::unique_ptr<Company> make_company(const RunPlan& plan, const CompanySettings& settings, LiveRun& live) {
  if (plan.config.cluster.launcher != LauncherKind::in_process) return cluster_company(plan, settings, live);
  return inline_company(make_engines(plan, Purpose::train));
}

}  // namespace troupe
