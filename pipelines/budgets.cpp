#include "pipelines/budgets.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/support/memory.h"
#include "pipelines/run_folder.h"

namespace troupe {
namespace {

double in_gib(std::int64_t bytes) {
  return static_cast<double>(bytes) / bytes_per_gib;
}

std::int64_t longest_prompt(const RunData& data) {
  std::size_t longest = 0;
  const auto scan = [&](const PromptSource& prompts) {
    for (std::size_t i = 0; i < prompts.size(); ++i) longest = std::max(longest, prompts.at(i).tokens.size());
  };
  if (data.train) scan(*data.train);
  for (const EvalSource& source : data.eval) scan(*source.prompts);
  return static_cast<std::int64_t>(longest);
}

void check_lengths(const RunPlan& plan, Findings& findings) {
  const Config& config = plan.config;
  const ModelSummary& policy = plan.policy.summary;
  const bool shorter_critic = plan.critic && plan.critic->summary.context_length < policy.context_length;
  if (!config.generator.kv_cache_gb && !shorter_critic) return;

  const std::int64_t prompt = longest_prompt(plan.data);
  const std::int64_t response =
      std::min<std::int64_t>(config.rl.rollout.max_new_tokens, policy.context_length - prompt);
  const std::int64_t least = min_kv_cache_bytes(policy.kv_bytes_per_token, prompt, response);
  if (config.generator.kv_cache_gb && config.generator.kv_cache_bytes() < least) {
    findings.refuse(config.place("generator.kv_cache_gb"), "generator.kv_cache_gb",
                    fmt::format("cannot hold one response of {} tokens to a prompt of {}; give at least {:.3g}, or "
                                "lower rollout.max_new_tokens",
                                response, prompt, in_gib(least) * 1.01));
  }
  if (shorter_critic && plan.critic->summary.context_length < prompt + response) {
    findings.refuse(config.place("critic.path"), "critic.path",
                    fmt::format("its context holds {} tokens but a sample may have {}; lower rollout.max_new_tokens",
                                plan.critic->summary.context_length, prompt + response));
  }
}

/// Swap may help and disk may be freed, so these only warn.
void check_machine(const RunPlan& plan, Findings& findings) {
  const Config& config = plan.config;
  const std::int64_t parameters = plan.policy.summary.parameters;
  // In fp32: weights, gradients and two moments for each trainer. The generator shares the policy's weights.
  const std::int64_t memory = 16 * (parameters + (plan.critic ? plan.critic->summary.parameters : 0));
  if (memory > available_memory_bytes()) {
    findings.warn(
        config.place("model.path"), "model.path",
        fmt::format("training it takes over {:.1f} GiB of memory and there are {:.1f}; choose a smaller model",
                    in_gib(memory), in_gib(available_memory_bytes())));
  }
  if (config.run_dir.empty()) return;
  const std::int64_t model = parameters * (config.export_dtype == StorageType::fp32 ? 4 : 2);
  std::error_code error;
  const std::uintmax_t disk = std::filesystem::space(existing_ancestor(config.run_dir), error).available;
  if (!error && std::cmp_less(disk, model)) {
    findings.warn(
        config.place("run.dir"), "run.dir",
        fmt::format("its disk has no room for the trained model; free {:.1f} GiB before the run ends", in_gib(model)));
  }
}

}  // namespace

void check_budgets(const RunPlan& plan, Purpose purpose, Findings& findings) {
  if (plan.config.generator.kv_cache_bytes() > available_memory_bytes()) {
    findings.refuse(plan.config.place("generator.kv_cache_gb"), "generator.kv_cache_gb",
                    fmt::format("is more than the {:.1f} GiB of memory; lower it", in_gib(available_memory_bytes())));
  }
  check_lengths(plan, findings);
  if (purpose == Purpose::train) check_machine(plan, findings);
}

}  // namespace troupe
