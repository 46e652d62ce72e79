#include "pipelines/config/keys.h"

#include "engines/algorithms/loss_registry.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/lora_keys.h"
#include "pipelines/config/paths.h"
#include "pipelines/config/serve_keys.h"

namespace troupe {
namespace {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void add_run(KeyTable& table, Config& config) {
  table.section("run");
  table.add("dir", path(config.run_dir, resolve_path),
            "The run folder. Without --resume it may hold only what troupe eval wrote.");
  std::vector<std::pair<std::string, RunKind>> kinds;
  for (const RunKind kind :
       {RunKind::rl, RunKind::distill, RunKind::sft, RunKind::dpo, RunKind::reward_model, RunKind::serve}) {
    kinds.emplace_back(kind_name(kind), kind);
  }
  table.add("kind", choice(config.kind, kinds),
            "Reinforcement learning, distillation, supervised fine-tuning, learning from preferences, or a server, "
            "which troupe serve sets by itself.");
  table.add("steps", whole(config.rl.steps, 1), "Each step makes one version of the weights.");
  table.add("epochs", or_else("null", config.epochs, [](std::int64_t& epochs) { return whole(epochs, 1, max_count); }),
            "In place of run.steps: enough steps to draw so many times the rows of data.train.");
  table.add("seed", seed(config.rl.seed), "Seeds the order of prompts, sampling, and any random weights.");
  table.add(
      "device",
      or_else("auto", config.device,
              [](DeviceKind& kind) { return choice(kind, {{"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}}); }),
      "Where the models compute; auto is the GPU if the host has one and the build has CUDA.");
  table.add("dtype",
            or_else("auto", config.dtype,
                    [](ComputeType& type) {
                      return choice(type, {{"fp32", ComputeType::fp32}, {"bf16", ComputeType::bf16}});
                    }),
            "The compute type; auto is bf16 on a GPU that has it, and fp32 on a CPU. Whatever trains is kept in fp32.");
  table.add(
      "threads", or_else("auto", config.threads, [](int& threads) { return whole(threads, 1); }),
      "The cores that the roles share, though each has one while it computes; auto is all that the process may use.");
  table.add("deterministic", flag(config.rl.deterministic),
            "Makes a run repeat bit for bit on the same hardware and layout.");
  table.add("tensorboard", flag(config.tensorboard), "Writes the metrics to tensorboard/ too.");
  table.add("wandb", flag(config.wandb), "Sends the metrics to Weights & Biases too, where the WANDB_* variables say.");
  table.add("log_samples",
            choice(config.log_samples,
                   {{"text", LogSamples::text}, {"tokens", LogSamples::tokens}, {"none", LogSamples::none}}),
            "What samples.jsonl and eval_samples.jsonl hold.");
}

void add_model(KeyTable& table, Config& config) {
  table.section("model");
  table.add("path", path(config.model_path, resolve_model_path),
            "A Hugging Face or PEFT folder, a hub name or builtin:tiny.");
  table.add("with_optimizer", flag(config.with_optimizer),
            "Starts a new run from the checkpoint at model.path with its optimiser's state, and with its critic.");
  add_lora_keys(table, config.lora);
  table.add("export_dtype",
            choice(config.export_dtype,
                   {{"fp32", StorageType::fp32}, {"fp16", StorageType::fp16}, {"bf16", StorageType::bf16}}),
            "How model/ is stored. 16 bits round small updates away.");
}

void add_rollout(KeyTable& table, Config& config) {
  RolloutSettings& rollout = config.rl.rollout;
  table.section("rollout");
  table.add("prompts_per_step", whole(rollout.prompts_per_step, 1, max_count), "Groups in a step.");
  table.add("samples_per_prompt", whole(rollout.samples_per_prompt, 1, max_count), "Responses in a group.");
  table.add("max_new_tokens", whole(rollout.max_new_tokens, 1), "Or what the model's context leaves.");
  table.add("temperature", number(rollout.sampling.temperature, non_negative), "Above 0 for training.");
  table.add("top_k", whole(rollout.sampling.top_k, 0), "0 keeps every token.");
  table.add("top_p", number(rollout.sampling.top_p, {.high = 1.0, .excludes_low = true}),
            "Below 1 it implies a top_k of at most 256.");
  table.add("stop", texts(rollout.sampling.stop), "A response ends with the token that completes one of these.");
  table.add("ignore_eos", flag(rollout.sampling.ignore_eos), "Samples on past stop tokens.");
  table.add("max_staleness", whole(rollout.max_staleness, 0, max_count),
            "How many versions old a trained token may be; 0 is synchronous training.");
  table.add("filter_uniform", flag(rollout.filter_uniform),
            "Dynamic sampling: another prompt replaces a group whose rewards are all equal.");
  table.add("max_filtered", whole(rollout.max_filtered, 1, max_count),
            "The run fails once a step has filtered this many times prompts_per_step groups.");
  table.add("skip_solved", whole(rollout.skip_solved, 0, 1000),
            "A prompt whose responses were all right is passed over for so many epochs.");
  table.add("kv_on_update",
            choice(config.generator.kv_on_update, {{"keep", KvOnUpdate::keep}, {"recompute", KvOnUpdate::recompute}}),
            "What unfinished responses do with their KV cache when new weights arrive.");
}

void add_generator(KeyTable& table, GeneratorConfig& generator) {
  table.section("generator");
  add_generator_layout(table, generator);
  table.add("kv_cache_gb",
            or_else("auto", generator.kv_cache_gb,
                    [](double& size) { return number(size, {.high = max_count, .excludes_low = true}); }),
            "Each worker's budget for its KV cache, in GiB; auto is a share of the memory.");
  table.add("max_batch", auto_size(generator.max_batch, max_count),
            "Responses decoded together; auto is 64 on a CPU, and up to 512 by a GPU's free memory.");
  table.add("prefill_tokens", auto_size(generator.prefill_tokens, max_count),
            "Prompt tokens in one pass; auto is 512 on a CPU, and up to 8192 by a GPU's free memory.");
  table.add("prefix_cache", flag(generator.prefix_cache),
            "Prompts that begin alike share their pages of the KV cache.");
  table.add(
      "quantization", choice(generator.quantization, {{"none", Quantization::none}, {"int8", Quantization::int8}}),
      "int8 samples faster, from rounded weights whose error the correction makes up for. Evaluation stays exact.");
}

void add_penalties(KeyTable& table, Config& config) {
  KlSettings& kl = config.rl.algorithm.kl;
  OverlongSettings& overlong = config.rl.algorithm.overlong;
  table.section("algorithm.kl");
  table.add("coef", number(kl.coef, non_negative), "Penalises the KL to the reference model; 0 loads none.");
  table.add(
      "model",
      or_else("null", config.reference_path, [](std::string& model) { return path(model, resolve_model_path); }),
      "The reference model, also in dpo, with the policy's tokenizer; null is the model that the run started from.");
  table.add("estimator",
            or_else("auto", kl.estimator,
                    [](KlEstimator& estimator) {
                      return choice(estimator,
                                    {{"k1", KlEstimator::k1}, {"k2", KlEstimator::k2}, {"k3", KlEstimator::k3}});
                    }),
            "auto is k3 in the loss and k1 in the reward.");
  table.add("in", choice(kl.place, {{"loss", KlPlace::loss}, {"reward", KlPlace::reward}}),
            "Whether the KL is added to each token's loss or taken off its reward.");
  table.section("algorithm.overlong");
  table.add("tokens", whole(overlong.tokens, 0),
            "DAPO's penalty grows over this many last tokens of rollout.max_new_tokens; 0 turns it off.");
  table.add("factor", number(overlong.factor, positive), "What a response of the full length loses of its reward.");
}

auto aggregation(std::optional<Aggregation>& setting) {
  return or_else("auto", setting, [](Aggregation& mode) {
    return choice(mode, {{"token_mean", Aggregation::token_mean},
                         {"sequence_mean", Aggregation::sequence_mean},
                         {"sequence_sum", Aggregation::sequence_sum},
                         {"constant", Aggregation::constant}});
  });
}

/// The command runs in its process's working folder, so its script is found from the file that names it.
Field script_command(std::vector<std::string>& words) {
  Field field = command(words);
  field.read = [&words, read = field.read](const Entry& entry) {
    read(entry);
    for (std::string& word : words) {
      const bool is_path = word.ends_with(".py") || word.starts_with("./") || word.starts_with("../");
      if (is_path) word = (entry.folder / word).lexically_normal();
    }
  };
  return field;
}

void add_algorithm(KeyTable& table, Config& config) {
  AlgorithmSettings& algorithm = config.rl.algorithm;
  Names policy_losses = losses().names();
  std::erase(policy_losses, "value");
  std::erase(policy_losses, "preference");
  std::erase(policy_losses, "cross_entropy");
  std::erase(policy_losses, "dro");  // This and the next are only for the Tinker server.
  std::erase(policy_losses, "stable_reinforce");
  table.section("algorithm");
  table.add("advantage", name(algorithm.advantage.name, advantage_estimators().names()),
            "The estimator; gae adds the critic.");
  table.add("advantage_command", script_command(algorithm.advantage.command),
            "For advantage: command: the Python script that estimates.");
  table.add("whiten", or_else("auto", algorithm.whiten, flag),
            "Normalises a step's advantages; auto is true for gae and reinforce_pp.");
  table.add("loss",
            or_else("auto", config.loss, [policy_losses](std::string& loss) { return name(loss, policy_losses); }),
            "The policy's loss; auto is dppo if the sampler may differ from the policy, with one update a step, the "
            "default clipping and no correction given, and else ppo.");
  table.add("loss_command", script_command(algorithm.loss.command),
            "For loss: command: the Python script that gives each token's loss.");
  table.add("aggregation", aggregation(algorithm.aggregation),
            "How token losses become one number; auto is token_mean, or sequence_mean for gspo.");
  table.add("clip_low", number(algorithm.loss.clip_low, unit),
            "The ratio is clipped at 1 - clip_low. With loss: dppo, how far a probability may fall.");
  table.add("clip_high", number(algorithm.loss.clip_high, non_negative),
            "The ratio is clipped at 1 + clip_high. With loss: dppo, how far a probability may rise.");
  table.add("dual_clip", number(algorithm.loss.dual_clip, non_negative),
            "For ppo: caps the ratio where the advantage is negative: above 1, or 0 for no cap.");
  table.add("m2_limit", number(algorithm.m2_limit, positive),
            "For m2po: the mean squared log-ratio that the tokens it keeps may have.");
  table.add("mask_truncated", flag(algorithm.mask_truncated),
            "Leaves responses that were cut off out of the policy's loss.");
  table.add("entropy_coef", number(algorithm.loss.entropy_coef, non_negative), "Rewards the policy's entropy.");
  table.add("minibatches", whole(algorithm.minibatches, 1), "Optimiser updates in a pass over a step's responses.");
  table.add("epochs", whole(algorithm.epochs, 1, max_count), "Passes over a step's responses.");
  table.add("gamma", number(algorithm.advantage.gamma, unit), "For gae and reinforce_pp: the discount.");
  table.add("lambda", number(algorithm.advantage.lambda, unit), "For gae: 1 trusts rewards, 0 the critic.");
  table.add("critic_only_steps", whole(algorithm.critic_only_steps, 0), "The first steps train only the critic.");
  table.add("routing_replay", or_else("auto", algorithm.routing_replay, flag),
            "The policy trains each token with the experts that sampled it; auto is true for a mixture of experts.");
  table.add("options", options(algorithm.advantage.options), "For an estimator or a loss of your own.");
}

void add_trainer(KeyTable& table, const std::string& role, TrainerConfig& trainer, TrainerSettings& settings) {
  OptimizerSettings& optimizer = settings.optimizer;
  table.section(role);
  add_trainer_layout(table, trainer);
  table.add("lr", number(optimizer.lr, non_negative),
            role == "policy"
                ? "AdamW's learning rate. In sft and reward_model its default is 2.0e-5, or 1.0e-4 with LoRA."
                : "AdamW's learning rate.");
  table.add("schedule",
            choice(settings.schedule.decay,
                   {{"constant", Decay::constant}, {"linear", Decay::linear}, {"cosine", Decay::cosine}}),
            "How the rate decays over run.steps.");
  table.add("warmup_steps", whole(settings.schedule.warmup_steps, 0), "The rate rises linearly over these.");
  table.add("betas", number_pair(optimizer.beta1, optimizer.beta2, {.high = 1.0, .excludes_high = true}), "AdamW's.");
  table.add("eps", number(optimizer.eps, {.low = 1e-30}), "AdamW's. A smaller one would vanish in fp32.");
  table.add("weight_decay", number(optimizer.weight_decay, non_negative), "AdamW's.");
  table.add("grad_clip", number(optimizer.grad_clip, non_negative), "The largest gradient norm; 0 turns clipping off.");
  table.add("micro_batch_tokens", auto_size(trainer.micro_batch_tokens),
            "Bounds memory; a longer sample runs alone. auto fits the memory, with up to 8192 on a GPU, and on a CPU "
            "2048, or 1024 in bf16.");
  table.add("recompute_activations", flag(trainer.recompute_activations), "Saves memory for a second forward pass.");
  table.add("balance_coef", number(trainer.balance_coef, non_negative),
            "For a mixture of experts: the weight of the loss that evens their load.");
}

void add_critic(KeyTable& table, Config& config) {
  add_trainer(table, "critic", config.critic, config.rl.critic);
  table.add("path",
            or_else("null", config.critic_path, [](std::string& model) { return path(model, resolve_model_path); }),
            "The critic's starting model, with the policy's tokenizer; null is model.path.");
  table.add("value_clip", number(config.rl.algorithm.loss.value_clip, non_negative),
            "How far a value may move within a step; 0 turns it off.");
  table.add("aggregation", aggregation(config.rl.algorithm.critic_aggregation),
            "How its token losses become one number; auto is as the policy's do.");
}

void add_eval(KeyTable& table, Config& config) {
  EvalSettings& eval = config.rl.eval;
  table.section("eval");
  table.add("every", whole(eval.every, 0), "Steps between evaluations; 0 keeps only the first and the last.");
  table.add("samples", whole(eval.samples, 1, max_count), "Responses to each prompt.");
  table.add("temperature", number(eval.sampling.temperature, non_negative),
            "0 is greedy. The other sampling settings are rollout's, as is this one's default without a reward.");
  table.add("max_rows", or_else("null", eval.max_rows, [](std::int64_t& rows) { return whole(rows, 1); }),
            "Only the first so many usable rows of each source are evaluated.");
  table.add("max_new_tokens",
            or_else("auto", config.eval_max_new_tokens, [](std::int32_t& tokens) { return whole(tokens, 1); }),
            "auto is rollout.max_new_tokens.");
}

Field metric_or_null(std::string& metric) {
  return {.accepts = "a metric's name, auto or null",
          .read =
              [&metric](const Entry& entry) {
                std::string name;
                if (entry.value.kind != YamlValue::Kind::null) text(name).read(entry);
                metric = name;
              },
          .write = [&metric] { return metric.empty() ? "null" : yaml_string(metric); }};
}

void add_checkpoint(KeyTable& table, Config& config) {
  table.section("checkpoint");
  table.add("every", whole(config.rl.checkpoint_every, 0),
            "Steps between checkpoints; 0 saves only when the run ends, is stopped or is told to.");
  table.add("keep", whole(config.checkpoints_kept, 1),
            "How many are kept, besides the best and those that a user names.");
  table.add("best", metric_or_null(config.best_metric),
            "The evaluated step that is best by this metric is kept too; auto is eval/reward, eval/kl without a "
            "reward, or eval/loss in a supervised run.");
}

}  // namespace

std::vector<Key> bind_keys(Config& config) {
  KeyTable table;
  add_run(table, config);
  add_model(table, config);
  add_data_keys(table, config);
  add_reward_keys(table, config);
  add_environment_keys(table, config);
  add_rollout(table, config);
  add_generator(table, config.generator);
  add_algorithm(table, config);
  add_correction_keys(table, config);
  add_penalties(table, config);
  add_trainer(table, "policy", config.policy, config.rl.policy);
  add_critic(table, config);
  add_teacher_keys(table, config);
  add_supervised_keys(table, config);
  add_eval(table, config);
  add_checkpoint(table, config);
  add_serve_keys(table, config.serve);
  add_cluster_keys(table, config.cluster);
  return table.take();
}

}  // namespace troupe
