#include "pipelines/plan/budgets.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/support/memory.h"
#include "pipelines/plan/memory_estimate.h"
#include "pipelines/plan/trained_bytes.h"
#include "pipelines/run_folder/run_folder.h"

namespace troupe {
namespace {

void check_lengths(const RunPlan& plan, Diagnostics& diagnostics) {
  const Config& config = plan.config;
  const ModelSummary& policy = plan.policy.summary;
  const std::int64_t prompt = plan.longest_prompt();
  const std::int64_t room = policy.context_length - prompt;
  const std::int64_t trained = std::min<std::int64_t>(config.rl.rollout.max_new_tokens, room);
  const std::int64_t evaluated = config.eval_data.empty() ? 0 : config.rl.eval.max_new_tokens;
  const std::int64_t response = std::max(trained, std::min(evaluated, room));
  const std::int64_t per_token = policy.kv_bytes_per_token / 4 * expected_hardware(config).value_bytes();
  const std::int64_t least = min_kv_cache_bytes(per_token, prompt, response, policy.state_bytes);
  if (config.generator.kv_cache_gb && config.generator.kv_cache_bytes() < least) {
    diagnostics.refuse(config.place("generator.kv_cache_gb"), "generator.kv_cache_gb",
                       fmt::format("cannot hold one response of {} tokens to a prompt of {}; give at least {:.3g}, or "
                                   "lower {}.max_new_tokens",
                                   response, prompt, in_gib(least) * 1.01, response > trained ? "eval" : "rollout"));
  }
  const std::int64_t longest = prompt + (is_supervised(config.kind) ? 0 : trained);
  const auto check_context = [&](const std::string& key, const std::optional<OpenModel>& model) {
    if (!model || model->summary.context_length >= longest) return;
    diagnostics.refuse(
        config.place(key), key,
        fmt::format("its context holds {} tokens but a sample may have {}; lower {}", model->summary.context_length,
                    longest,
                    is_supervised(config.kind) ? kind_name(config.kind) + ".max_tokens" : "rollout.max_new_tokens"));
  };
  check_context("critic.path", plan.critic);
  check_context("algorithm.kl.model", plan.reference);
  check_context("teacher.path", plan.teacher);
}

/// The controller holds every response of the steps that are sampled ahead. These sizes are the least that it needs.
void check_step_size(const RunPlan& plan, Diagnostics& diagnostics) {
  constexpr double response_bytes = 1000;
  constexpr double response_token_bytes = 16;
  const Config& config = plan.config;
  const auto shortest = static_cast<double>(plan.train_summary().shortest);
  const RolloutSettings& rollout = config.rl.rollout;
  const bool supervised = is_supervised(config.kind);
  const auto steps = static_cast<double>(supervised ? 1 : std::min(config.rl.steps, rollout.max_staleness + 1));
  const auto batch = static_cast<double>(supervised ? config.supervised().batch_size
                                                    : rollout.prompts_per_step * rollout.samples_per_prompt);
  const auto room = static_cast<double>(plan.policy.summary.context_length - plan.longest_prompt());
  const double tokens =
      !supervised && rollout.sampling.ignore_eos ? std::min<double>(rollout.max_new_tokens, room) : 1.0;
  const double each = supervised ? 2 * shortest * sizeof(Token) : response_bytes + tokens * response_token_bytes;
  const double least = batch * (steps * each + shortest * sizeof(Token));
  const std::int64_t memory = available_memory_bytes();
  if (memory <= 0 || least <= static_cast<double>(memory)) return;
  const std::string key = supervised ? kind_name(config.kind) + ".batch_size" : "rollout.prompts_per_step";
  diagnostics.refuse(config.place(key), key,
                     fmt::format("makes a step of {:.0f} {}, for which the controller needs over {:.0f} GiB, and this "
                                 "host has {:.1f}; lower it{}",
                                 batch, supervised ? "examples" : "responses", least / bytes_per_gib, in_gib(memory),
                                 supervised ? "" : ", rollout.samples_per_prompt or rollout.max_staleness"));
}

/// The checkpoints that a resumed run already has count towards the space that it needs.
std::int64_t bytes_in(const std::filesystem::path& folder) {
  std::int64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (const std::uintmax_t size = entry->file_size(error); !error) bytes += static_cast<std::int64_t>(size);
  }
  return bytes;
}

/// Disk may be freed, so this only warns.
void check_disk(const RunPlan& plan, Diagnostics& diagnostics) {
  const Config& config = plan.config;
  if (config.run_dir.empty() || !diagnostics.mistakes().empty()) return;
  const std::int64_t model = plan.policy.summary.parameters * (config.export_dtype == StorageType::fp32 ? 4 : 2);
  const std::int64_t critic = plan.critic ? trained_bytes(*plan.critic, Head::value, config.lora) : 0;
  // Weights and two moments in fp32. An old checkpoint is removed only once the new one is complete.
  const std::int64_t checkpoint = 3 * (trained_bytes(plan.policy, config.head(), config.lora) + critic);
  const std::int64_t every = config.rl.checkpoint_every;
  const std::int64_t saves = every > 0 ? (config.rl.steps + every - 1) / every : 1;
  const std::int64_t at_once = std::min(saves, config.checkpoints_kept + 1) + (config.rl.saves_best ? 1 : 0);
  const std::int64_t needed =
      model + at_once * checkpoint - bytes_in(std::filesystem::path(config.run_dir) / run_checkpoints_folder);
  std::error_code error;
  const std::uintmax_t disk = std::filesystem::space(existing_ancestor(config.run_dir), error).available;
  if (!error && std::cmp_less(disk, needed)) {
    diagnostics.warn(
        config.place("run.dir"), "run.dir",
        fmt::format("the model and {} checkpoints of {:.1f} GiB need {:.1f} GiB more, and its disk has {:.1f}; "
                    "free some, or lower checkpoint.keep",
                    at_once, in_gib(checkpoint), in_gib(needed), in_gib(static_cast<std::int64_t>(disk))));
  }
}

}  // namespace

void check_budgets(const RunPlan& plan, Purpose purpose, Diagnostics& diagnostics) {
  const GeneratorConfig& generator = plan.config.generator;
  const Hardware hardware = expected_hardware(plan.config);
  const std::int64_t memory =
      hardware.on_gpu() ? hardware.gpu_bytes * generator.tensor_parallel : available_memory_bytes();
  if (memory > 0 && generator.kv_cache_bytes() > memory) {
    diagnostics.refuse(plan.config.place("generator.kv_cache_gb"), "generator.kv_cache_gb",
                       fmt::format("is more than the {:.1f} GiB of memory; lower it", in_gib(memory)));
  }
  check_lengths(plan, diagnostics);
  if (purpose != Purpose::train) return;
  check_step_size(plan, diagnostics);
  check_disk(plan, diagnostics);
}

}  // namespace troupe
