#include "pipelines/config/keys.h"

#include <functional>
#include <set>

#include "engines/training/training_engine.h"
#include "pipelines/config/render.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

struct Effect {
  std::string setting;
  std::function<bool(const Config&)> holds;
};

#define EFFECT(setting, ...)                              \
  Effect {                                                \
    setting, [=](const Config& c) { return __VA_ARGS__; } \
  }

void add_trainer_effects(std::vector<Effect>& effects, const std::string& role, TrainerConfig Config::* engine,
                         TrainerSettings RlSettings::* trainer) {
  effects.insert(effects.end(), {EFFECT(role + ".engine=custom", (c.*engine).engine == "custom"),
                                 EFFECT(role + ".engine=replicated", !(c.*engine).chooses_engine),
                                 EFFECT(role + ".offload=optimizer", (c.*engine).offload == Offload::optimizer),
                                 EFFECT(role + "={workers: 2, tensor_parallel: 2}", (c.*engine).tensor_parallel == 2),
                                 EFFECT(role + ".options={a: b}", (c.*engine).options == Options{{"a", "b"}}),
                                 EFFECT(role + ".lr=0.5", (c.rl.*trainer).optimizer.lr == 0.5),
                                 EFFECT(role + ".schedule=cosine", (c.rl.*trainer).schedule.decay == Decay::cosine),
                                 EFFECT(role + ".warmup_steps=3", (c.rl.*trainer).schedule.warmup_steps == 3),
                                 EFFECT(role + ".betas=[0.5, 0.25]", (c.rl.*trainer).optimizer.beta1 == 0.5 &&
                                                                         (c.rl.*trainer).optimizer.beta2 == 0.25),
                                 EFFECT(role + ".eps=0.5", (c.rl.*trainer).optimizer.eps == 0.5),
                                 EFFECT(role + ".weight_decay=0.5", (c.rl.*trainer).optimizer.weight_decay == 0.5),
                                 EFFECT(role + ".grad_clip=0", (c.rl.*trainer).optimizer.grad_clip == 0),
                                 EFFECT(role + ".micro_batch_tokens=3", (c.*engine).micro_batch_tokens.value == 3),
                                 EFFECT(role + ".recompute_activations=yes", (c.*engine).recompute_activations),
                                 EFFECT(role + ".balance_coef=0.5", (c.*engine).balance_coef == 0.5)});
}

std::vector<Effect> effects() {
  std::vector<Effect> all = {
      EFFECT("run.dir=/a", c.run_dir == "/a"),
      EFFECT("run.kind=sft", c.kind == RunKind::sft),
      EFFECT("serve.host=127.0.0.2", c.serve.host == "127.0.0.2"),
      EFFECT("serve.port=3", c.serve.port == 3),
      EFFECT("serve.api_key_file=/a", c.serve.api_key_file == "/a"),
      EFFECT("serve.model_name=a", c.serve.model_name == "a"),
      EFFECT("serve.max_body_mb=3", c.serve.max_body_mb == 3),
      EFFECT("serve.max_pending=3", c.serve.max_pending == 3),
      EFFECT("serve.max_models=3", c.serve.max_models == 3),
      EFFECT("serve.max_samplers=3", c.serve.max_samplers == 3),
      EFFECT("serve.base_models=[/a, /b]", c.serve.base_models == std::vector<std::string>{"/a", "/b"}),
      EFFECT("serve.sampler_disk_gb=3", c.serve.sampler_disk_gb == 3),
      EFFECT("serve.recorded_gb=3", c.serve.recorded_gb == 3),
      EFFECT("serve.max_idle_steps=3", c.serve.max_idle_steps == 3),
      EFFECT("serve.session_timeout_seconds=3", c.serve.session_timeout_seconds == 3),
      EFFECT("run.epochs=3", c.epochs == 3),
      EFFECT("model.with_optimizer=yes", c.with_optimizer),
      EFFECT("rollout.skip_solved=3", c.rl.rollout.skip_solved == 3),
      EFFECT("algorithm.m2_limit=3", c.rl.algorithm.m2_limit == 3),
      EFFECT("algorithm.mask_truncated=yes", c.rl.algorithm.mask_truncated),
      EFFECT("algorithm.correction={center: yes, center_tokens: 3}", c.rl.algorithm.centred_tokens == 3),
      EFFECT("teacher.path=/a", c.teacher_path == "/a"),
      EFFECT("teacher.top_k=3", c.distill.top_k == 3),
      EFFECT("teacher.coef=3", c.distill.coef == 3),
      EFFECT("teacher.reward_coef=0", c.distill.reward_coef == 0),
      EFFECT("teacher.engine=custom", c.teacher.engine == "custom"),
      EFFECT("teacher.options={a: b}", c.teacher.options == Options{{"a", "b"}}),
      EFFECT("teacher={workers: 2, tensor_parallel: 2}", c.teacher.tensor_parallel == 2),
      EFFECT("teacher.micro_batch_tokens=3", c.teacher.micro_batch_tokens.value == 3),
      EFFECT("sft.batch_size=3", c.sft.batch_size == 3),
      EFFECT("dpo.batch_size=3", c.dpo.batch_size == 3),
      EFFECT("dpo.epochs=3", c.dpo.epochs == 3),
      EFFECT("dpo.max_tokens=3", c.dpo.max_tokens == 3),
      EFFECT("dpo.beta=3", c.dpo_beta == 3),
      EFFECT("reward_model.batch_size=3", c.reward_model.batch_size == 3),
      EFFECT("reward_model.epochs=3", c.reward_model.epochs == 3),
      EFFECT("reward_model.max_tokens=3", c.reward_model.max_tokens == 3),
      EFFECT("data.chosen_key=a", c.data.chosen_key == "a"),
      EFFECT("data.rejected_key=a", c.data.rejected_key == "a"),
      EFFECT("algorithm.kl.model=builtin:tiny", c.reference_path == "builtin:tiny"),
      EFFECT("sft.epochs=3", c.sft.epochs == 3),
      EFFECT("sft.max_tokens=3", c.sft.max_tokens == 3),
      EFFECT("run.steps=3", c.rl.steps == 3),
      EFFECT("run.seed=9007199254740993", c.rl.seed == 9007199254740993),
      EFFECT("run.device=cuda", c.device == DeviceKind::cuda),
      EFFECT("run.dtype=bf16", c.dtype == ComputeType::bf16),
      EFFECT("generator.tensor_parallel=2", c.generator.tensor_parallel == 2),
      EFFECT("run.threads=3", c.threads == 3),
      EFFECT("run.log_samples=none", c.log_samples == LogSamples::none),
      EFFECT("run.deterministic=true", c.rl.deterministic),
      EFFECT("run.tensorboard=false", !c.tensorboard),
      EFFECT("run.wandb=true", c.wandb),
      EFFECT("rollout.filter_uniform=true", c.rl.rollout.filter_uniform),
      EFFECT("rollout.max_filtered=3", c.rl.rollout.max_filtered == 3),
      EFFECT("checkpoint.every=3", c.rl.checkpoint_every == 3),
      EFFECT("checkpoint.keep=3", c.checkpoints_kept == 3),
      EFFECT("generator.options.a.b=3", c.generator.options == Options{{"a.b", "3"}}),
      EFFECT("model.path=a/b", c.model_path == "a/b"),
      EFFECT("model.lora.rank=8",
             c.lora.rank == 8 && c.rl.policy.optimizer.lr == 2e-5 && c.rl.critic.optimizer.lr == 2e-5),
      EFFECT("model.lora.alpha=16", c.lora.alpha == 16),
      EFFECT("model.lora.targets=[mlp, q_proj]", c.lora.targets == Texts{"mlp", "q_proj"}),
      EFFECT("model.export_dtype=bf16", c.export_dtype == StorageType::bf16),
      EFFECT("data.train=[/a, /b*]", c.train_data.at("").path == DataSource{"/a", "/b*"}),
      EFFECT("data.eval=/a", c.eval_data == DataSources{{"", {"/a"}}}),
      EFFECT("data.prompt_key=a.b", c.data.prompt_key == "a.b"),
      EFFECT("data.label_key=a.b", c.data.label_key == "a.b"),
      EFFECT("data.messages_key=a.b", c.data.messages_key == "a.b"),
      EFFECT("data.completion_key=a.b", c.data.completion_key == "a.b"),
      EFFECT("data.tools_key=a.b", c.data.tools_key == "a.b"),
      EFFECT("data.prompt_template=Solve {{ q }}", c.data.prompt_template == "Solve {{ q }}"),
      EFFECT("data.chat_template_kwargs={a: False, b: {c: '1', d: [2.5, x]}}",
             c.data.chat_template_kwargs == R"({"a":false,"b":{"c":"1","d":[2.5,"x"]}})"),
      EFFECT("data.chat_template=False", !c.data.chat_template),
      EFFECT("data.system_prompt=Be brief.", c.data.system_prompt == "Be brief."),
      EFFECT("data.shuffle=false", !c.rl.shuffle),
      EFFECT("data.bad_rows=skip", c.data.bad_rows == BadRows::skip),
      EFFECT("rollout.prompts_per_step=3", c.rl.rollout.prompts_per_step == 3),
      EFFECT("rollout.samples_per_prompt=3", c.rl.rollout.samples_per_prompt == 3),
      EFFECT("rollout.max_new_tokens=3", c.rl.rollout.max_new_tokens == 3),
      EFFECT("rollout.temperature=0.5", c.rl.rollout.sampling.temperature == 0.5),
      EFFECT("rollout.top_k=3", c.rl.rollout.sampling.top_k == 3),
      EFFECT("rollout.top_p=0.5", c.rl.rollout.sampling.top_p == 0.5),
      EFFECT("rollout.stop=[a, b]", c.rl.rollout.sampling.stop == Texts{"a", "b"}),
      EFFECT("rollout.ignore_eos=true", c.rl.rollout.sampling.ignore_eos),
      EFFECT("rollout.max_staleness=0", c.rl.rollout.max_staleness == 0),
      EFFECT("rollout.kv_on_update=recompute", c.generator.kv_on_update == KvOnUpdate::recompute),
      EFFECT("generator.engine=custom", c.generator.engine == "custom"),
      EFFECT("generator.kv_cache_gb=0.5", c.generator.kv_cache_bytes() == 1 << 29),
      EFFECT("generator.quantization=int8", c.generator.quantization == Quantization::int8),
      EFFECT("generator.max_batch=3", c.generator.max_batch.value == 3),
      EFFECT("generator.prefill_tokens=3", c.generator.prefill_tokens.value == 3),
      EFFECT("generator.prefix_cache=false", !c.generator.prefix_cache),
      EFFECT("algorithm.advantage=gae", c.has_critic()),
      EFFECT("algorithm.whiten=false", c.rl.algorithm.whiten == false),
      EFFECT("algorithm.loss=gspo", c.rl.algorithm.loss.name == "gspo"),
      EFFECT("algorithm.aggregation=constant", c.rl.algorithm.aggregation == Aggregation::constant),
      EFFECT("algorithm.loss_command=python3 /a.py", c.rl.algorithm.loss.command.size() == 2),
      EFFECT("algorithm.advantage_command=python3 /a.py", c.rl.algorithm.advantage.command.size() == 2),
      EFFECT("algorithm.clip_low=0.5", c.rl.algorithm.loss.clip_low == 0.5),
      EFFECT("algorithm.clip_high=0.5", c.rl.algorithm.loss.clip_high == 0.5),
      EFFECT("algorithm.dual_clip=3", c.rl.algorithm.loss.dual_clip == 3),
      EFFECT("algorithm.correction.kind=none", c.rl.algorithm.loss.correction == Correction::none),
      EFFECT("algorithm.correction.cap=3", c.rl.algorithm.loss.correction_cap == 3),
      EFFECT("algorithm.correction.kind=sequence", c.rl.algorithm.loss.correction == Correction::sequence),
      EFFECT("algorithm.correction.kind=mask", c.rl.algorithm.loss.correction == Correction::mask),
      EFFECT("algorithm.correction.floor=0.5", c.rl.algorithm.loss.correction_floor == 0.5),
      EFFECT("algorithm.correction.max_staleness=0", c.rl.algorithm.max_token_staleness == 0),
      EFFECT("algorithm.entropy_coef=0.5", c.rl.algorithm.loss.entropy_coef == 0.5),
      EFFECT("algorithm.kl.coef=0.5", c.rl.algorithm.kl.coef == 0.5),
      EFFECT("algorithm.kl.estimator=k2", c.rl.algorithm.kl.estimator == KlEstimator::k2),
      EFFECT("algorithm.kl.in=reward", c.rl.algorithm.kl.place == KlPlace::reward),
      EFFECT("algorithm.overlong.tokens=3", c.rl.algorithm.overlong.tokens == 3),
      EFFECT("algorithm.overlong.factor=3", c.rl.algorithm.overlong.factor == 3),
      EFFECT("algorithm.options={a: b}", c.rl.algorithm.advantage.options == Options{{"a", "b"}} &&
                                             c.rl.algorithm.loss.options == Options{{"a", "b"}}),
      EFFECT("algorithm.minibatches=3", c.rl.algorithm.minibatches == 3),
      EFFECT("algorithm.epochs=3", c.rl.algorithm.epochs == 3),
      EFFECT("algorithm.gamma=0.5", c.rl.algorithm.advantage.gamma == 0.5),
      EFFECT("algorithm.lambda=0.5", c.rl.algorithm.advantage.lambda == 0.5),
      EFFECT("algorithm={advantage: gae, critic_only_steps: 3}", c.rl.algorithm.critic_only_steps == 3),
      EFFECT("critic.aggregation=constant", c.rl.algorithm.critic_aggregation == Aggregation::constant),
      EFFECT("critic.path=a/b", c.critic_path == "a/b"),
      EFFECT("critic.value_clip=0", c.rl.algorithm.loss.value_clip == 0),
      EFFECT("eval.max_rows=3", c.rl.eval.max_rows == 3),
      EFFECT("eval.max_new_tokens=3", c.rl.eval.max_new_tokens == 3),
      EFFECT("algorithm.routing_replay=false", c.rl.algorithm.routing_replay == false),
      EFFECT("checkpoint.best=eval/accuracy", c.best_metric == "eval/accuracy"),
      EFFECT("eval.every=3", c.rl.eval.every == 3),
      EFFECT("eval.samples=3", c.rl.eval.samples == 3),
      EFFECT("eval.temperature=0.5", c.rl.eval.sampling.temperature == 0.5)};
  add_trainer_effects(all, "policy", &Config::policy, &RlSettings::policy);
  add_trainer_effects(all, "critic", &Config::critic, &RlSettings::critic);
  return all;
}

TEST_CASE_METHOD(ConfigFixture, "every key changes the typed settings") {
  inference_engines().add("custom", [](const InferenceEngineSettings&) { return nullptr; });
  training_engines().add("custom", [](const TrainingEngineSettings&) { return nullptr; });
  Config defaults = accept(minimal_config);
  std::set<std::string> covered;
  for (const Effect& effect : effects()) {
    INFO(effect.setting);
    CHECK_FALSE(effect.holds(defaults));
    const Config changed = accept(std::string(minimal_config) + "cluster: {launcher: local}\n", {effect.setting});
    CHECK(effect.holds(changed));
    for (const auto& [key, place] : changed.places) {
      if (place == "command line") covered.insert(key);
    }
  }
  for (const Key& key : bind_keys(defaults)) {
    // These are in reward_keys_test.cpp and cluster_keys_test.cpp.
    if (is_within(key.name, "environment")) continue;  // In environment_keys_test.cpp.
    if (is_within(key.name, "reward") || is_within(key.name, "cluster") || key.name.ends_with(".workers")) continue;
    INFO(key.name);
    CHECK(covered.contains(key.name));
  }
}

TEST_CASE_METHOD(ConfigFixture, "the default loss is DPPO off policy, unless the config shapes PPO") {
  const std::vector<std::pair<Texts, std::string>> cases{
      {{}, "dppo"},
      {{"rollout.max_staleness=0", "generator.quantization=int8"}, "dppo"},
      {{"rollout.max_staleness=0"}, "ppo"},
      {{"algorithm.minibatches=2"}, "ppo"},
      {{"algorithm.clip_high=0.28"}, "ppo"},
      {{"algorithm.correction.kind=token"}, "ppo"},
      {{"algorithm.correction.center=true"}, "ppo"}};
  for (const auto& [overrides, loss] : cases) {
    CAPTURE(overrides);
    const Config config = accept(minimal_config, overrides);
    CHECK(config.rl.algorithm.loss.name == loss);
    CHECK(accept(render_config(config)).rl.algorithm.loss.name == loss);
  }
}

TEST_CASE_METHOD(ConfigFixture, "values that describe today's behaviour are accepted, and are the defaults") {
  const Config spelt_out = accept(R"(
run: {dir: out, kind: rl, steps: 100, seed: 0, device: auto, dtype: auto, deterministic: false, log_samples: text}
model: {path: builtin:tiny, lora: {rank: 0}}
data: {train: rows.jsonl, eval: null, prompt_key: prompt, label_key: label, chat_template: true, shuffle: true}
reward: {kind: math}
rollout: {prompts_per_step: 8, samples_per_prompt: 8, max_new_tokens: 1024, temperature: 1.0, ignore_eos: false,
          max_staleness: 2, kv_on_update: keep}
generator: {workers: 1, tensor_parallel: 1, kv_cache_gb: auto}
algorithm: {advantage: grpo, whiten: auto, loss: auto, aggregation: auto, correction: {center: auto},
            minibatches: 1, epochs: 1, kl: {coef: 0}}
policy: {engine: auto, workers: 1, tensor_parallel: 1, lr: 1.0e-6, betas: [0.9, 0.999], eps: 1.0e-8, weight_decay: 0.0,
         grad_clip: 1.0, micro_batch_tokens: auto}
cluster: {launcher: inline}
)");
  CAPTURE(diagnostics.warnings());
  CHECK(diagnostics.warnings().empty());
  CHECK(render_config(spelt_out) == render_config(accept(minimal_config)));
}

}  // namespace
}  // namespace troupe::testing
