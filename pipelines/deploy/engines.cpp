#include "pipelines/deploy/engines.h"

#include "engines/devices/devices.h"
#include "engines/ops/cpu/thread_pool.h"
#include "engines/training/model_host.h"
#include "engines/training/training_engine.h"
#include "pipelines/plan/memory_estimate.h"

namespace troupe {
namespace {

TrainingEngineSettings trainer_settings(const Config& config, const TrainerConfig& trainer, const ModelSource& model,
                                        std::shared_ptr<RankGroup> ranks) {
  const std::int64_t tensor_parallel = ranks ? trainer.tensor_parallel : 1;
  return {.model = model,
          .placement = config.placement,
          .seed = config.rl.seed,
          .micro_batch_tokens = trainer.micro_batch_tokens.value,
          .recompute_activations = trainer.recompute_activations,
          .ranks = std::move(ranks),
          .lora = config.lora,
          .options = trainer.options,
          .tensor_parallel = tensor_parallel,
          .offload = trainer.offload,
          .balance_coef = trainer.balance_coef};
}

InferenceEngineSettings generator_settings(const OpenModel& model, const GeneratorConfig& generator,
                                           Placement placement) {
  return {.model = model.source,
          .text = model.text,
          .placement = placement,
          .kv_cache_bytes = generator.kv_cache_bytes(),
          .max_batch = generator.max_batch.value,
          .kv_on_update = generator.kv_on_update,
          .quantization = generator.quantization,
          .options = generator.options,
          .prefill_tokens = generator.prefill_tokens.value,
          .prefix_cache = generator.prefix_cache};
}

class PlannedEngines final : public EngineMaker {
 public:
  explicit PlannedEngines(const RunPlan& plan) : plan_(plan), config_(workers_config(plan)) {
    config_.placement = choose_placement(config_.device, config_.dtype);
  }

  std::shared_ptr<InferenceEngine> make_inference_engine() override {
    return make_generator(config_, plan_.policy, take_devices(config_, {.role = "generator"}));
  }

  std::shared_ptr<Reward> make_reward() override { return plan_.reward; }

  std::shared_ptr<TrainingEngine> make_policy() override { return troupe::make_policy(config_, plan_.policy.source); }

  std::shared_ptr<TrainingEngine> make_critic() override {
    if (!plan_.critic) throw InputError("the config has no critic; algorithm.advantage: gae adds one");
    return troupe::make_critic(config_, plan_.critic->source);
  }

  std::shared_ptr<TrainingEngine> make_teacher() override {
    if (!plan_.teacher) throw InputError("the config has no teacher; run.kind: distill adds one");
    return troupe::make_teacher(config_, plan_.teacher->source);
  }

  std::shared_ptr<TrainingEngine> make_reference() override {
    return troupe::make_reference(config_, (plan_.reference ? *plan_.reference : plan_.policy).source);
  }

 private:
  const RunPlan& plan_;
  Config config_;
};

}  // namespace

std::shared_ptr<TrainingEngine> make_policy(const Config& config, const ModelSource& model,
                                            std::shared_ptr<RankGroup> ranks) {
  TrainingEngineSettings settings = trainer_settings(config, config.policy, model, std::move(ranks));
  settings.head = config.head();
  if (config.kind == RunKind::serve) return make_model_host(config.policy.engine, settings);
  return training_engines().make(config.policy.engine, settings);
}

std::shared_ptr<TrainingEngine> make_critic(const Config& config, const ModelSource& model,
                                            std::shared_ptr<RankGroup> ranks) {
  TrainingEngineSettings settings = trainer_settings(config, config.critic, model, std::move(ranks));
  settings.head = Head::value;
  if (config.kind == RunKind::serve) return make_model_host(config.critic.engine, settings);
  return training_engines().make(config.critic.engine, settings);
}

std::shared_ptr<TrainingEngine> make_teacher(const Config& config, const ModelSource& model,
                                             std::shared_ptr<RankGroup> ranks) {
  TrainingEngineSettings settings = trainer_settings(config, config.teacher, model, std::move(ranks));
  settings.frozen = true;
  settings.lora = {};
  return training_engines().make(config.teacher.engine, settings);
}

std::shared_ptr<TrainingEngine> make_reference(const Config& config, const ModelSource& model,
                                               std::shared_ptr<RankGroup> ranks) {
  return config.has_reference() ? make_frozen_policy(config, model, std::move(ranks)) : nullptr;
}

std::shared_ptr<TrainingEngine> make_frozen_policy(const Config& config, const ModelSource& model,
                                                   std::shared_ptr<RankGroup> ranks) {
  TrainingEngineSettings settings = trainer_settings(config, config.policy, model, std::move(ranks));
  settings.frozen = true;
  settings.head = config.head();
  settings.balance_coef = 0.0;  // A reference need have no experts.
  return training_engines().make(config.policy.engine, settings);
}

std::shared_ptr<InferenceEngine> make_inference_engine(const OpenModel& model, const GeneratorConfig& generator,
                                                       Placement placement) {
  return inference_engines().make(generator.engine, generator_settings(model, generator, placement));
}

std::shared_ptr<InferenceEngine> make_generator(const Config& config, const OpenModel& model,
                                                const WorkerDevices& devices) {
  InferenceEngineSettings settings = generator_settings(model, config.generator, devices.placement);
  settings.lora = config.lora;
  settings.seed = config.rl.seed;
  settings.devices = devices.devices;
  settings.shares_device = config.rl.shares_device;
  return inference_engines().make(config.generator.engine, settings);
}

std::shared_ptr<EngineMaker> planned_engines(const RunPlan& plan) {
  limit_cores(plan.config.threads.value_or(0));
  return std::make_shared<PlannedEngines>(plan);
}

}  // namespace troupe
