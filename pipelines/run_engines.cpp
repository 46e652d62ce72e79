#include "pipelines/run_engines.h"

#include "engines/kernels/cores.h"
#include "engines/training/training_engine.h"

namespace troupe {
namespace {

std::shared_ptr<TrainingEngine> make_trainer(const Config& config, const TrainerConfig& trainer, const OpenModel& model,
                                             Head head, bool frozen = false) {
  return training_engines().make(trainer.engine, {.model = model.source,
                                                  .head = head,
                                                  .placement = config.placement,
                                                  .seed = config.rl.seed,
                                                  .micro_batch_tokens = trainer.micro_batch_tokens,
                                                  .recompute_activations = trainer.recompute_activations,
                                                  .frozen = frozen,
                                                  .options = trainer.options});
}

}  // namespace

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
  if (purpose == Purpose::train) engines.policy = make_trainer(config, config.policy, plan.policy, Head::policy);
  if (plan.critic) engines.critic = make_trainer(config, config.critic, *plan.critic, Head::value);
  if (engines.policy && config.rl.algorithm.kl.coef > 0.0) {
    engines.reference = make_trainer(config, config.policy, plan.policy, Head::policy, /*frozen=*/true);
  }
  return engines;
}

std::unique_ptr<Company> make_company(const RunPlan& plan, const CompanySettings& /*settings*/, LiveRun& /*live*/) {
  return inline_company(make_engines(plan, Purpose::train));
}

}  // namespace troupe
