#include <fmt/format.h>

#include <ranges>

#include "actors/rl/rollout.h"
#include "apps/commands.h"
#include "apps/data_report.h"
#include "apps/terminal.h"
#include "engines/rewards/trial.h"
#include "pipelines/cluster/memory_estimate.h"
#include "pipelines/episode_rules.h"
#include "pipelines/run_folder.h"
#include "pipelines/run_plan.h"
#include "pipelines/sft_plan.h"

namespace troupe {
namespace {

/// A config that names prompts to evaluate on and none to train on is meant for `troupe eval`.
Purpose purpose_of(const ConfigArguments& arguments) {
  Findings unreported;
  const Config config = read_config(arguments.file, arguments.overrides, Purpose::evaluate, unreported);
  return config.places.contains("data.train") || config.eval_data.empty() ? Purpose::train : Purpose::evaluate;
}

std::string describe_model(const char* role, const OpenModel& model) {
  const bool unseen = model.source.weight_files.empty() && !model.source.random_weights;
  return fmt::format("{}: {}: {} parameters, a context of {} tokens{}\n", role, model.source.name,
                     fmt::group_digits(model.summary.parameters), model.summary.context_length,
                     unseen ? "; its weights are not downloaded, so they were not checked" : "");
}

std::string describe_inputs(const RunPlan& plan) {
  std::string text = describe_model("model", plan.policy);
  if (plan.critic) text += describe_model("critic", *plan.critic);
  for (const auto& [key, summary] : std::views::reverse(plan.data_summaries))
    text += describe_data(key, summary, plan.config.kind == RunKind::sft ? "examples" : "prompts");
  return text;
}

std::string describe_reward(const RunPlan& plan, const Prompt& prompt) {
  const ScoreRequest request = score_request(prompt, {}, {.step = 1});
  return fmt::format("label: '{}'\n{}", prompt.label, try_reward(plan.config.reward, request, plan.policy.text.get()));
}

}  // namespace

int check_command(const ConfigArguments& arguments) {
  const Purpose purpose = purpose_of(arguments);
  Findings findings;
  RunPlan plan = plan_run(arguments.file, arguments.overrides, purpose, findings);
  // It shows why a model does not fit, and what one would take whose weights are not there.
  if (purpose == Purpose::train && !findings.mistakes().empty() && can_estimate(plan, findings)) {
    print_result(describe_placement(plan));
  }
  if (plan.config.kind == RunKind::serve) {
    findings.report();
    print_result(describe_inputs(plan) + describe_placement(plan) + "no mistakes found\n");
    return exit_status::done;
  }
  if (purpose == Purpose::train && !findings.refused("run.dir")) {
    // The config of a run that is under way, or over, is not mistaken.
    if (const auto problem = run_folder_problem(plan.config.run_dir)) {
      std::error_code ignored;
      const bool resumable = std::filesystem::exists(plan.config.run_dir + "/config.yaml", ignored);
      findings.warn(
          plan.config.place("run.dir"), "run.dir",
          resumable
              ? "holds a run already; go on with it with `troupe train --resume`, or choose another with run.dir=PATH"
              : *problem);
    }
  }
  findings.report();

  print_result(describe_inputs(plan));
  if (purpose == Purpose::train) print_result(describe_placement(plan));
  if (plan.config.kind == RunKind::sft) {
    print_result(describe_examples(plan));
  } else {
    const Prompt first = (plan.data.train ? plan.data.train : plan.data.eval.front().prompts)->at(0);
    print_result(describe_first(first));
    plan.reward.reset();  // Its script may hold memory that the trial's needs.
    if (plan.data.episodes) print_result(try_environment(plan, first));
    if (plan.config.rl.environment.uses_reward()) print_result(describe_reward(plan, first));
  }
  print_result("no mistakes found\n");
  return exit_status::done;
}

}  // namespace troupe
