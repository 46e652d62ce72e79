#include <fmt/format.h>

#include "apps/cli/commands.h"
#include "apps/console/terminal.h"
#include "engines/support/plural.h"
#include "pipelines/config/entries.h"
#include "pipelines/plan/episode_rules.h"
#include "pipelines/plan/memory_estimate.h"
#include "pipelines/plan/prompt_plan.h"
#include "pipelines/plan/run_plan.h"
#include "pipelines/plan/sft_plan.h"
#include "pipelines/run_folder/run_folder.h"

namespace troupe {
namespace {

/// One line about a data source, such as `data.train`: its row count and lengths. `things` is the noun for its rows.
std::string describe_data(const std::string& key, const DataSummary& summary, const char* things) {
  std::string text =
      fmt::format("{}: {} {}{}{}; tokens: min {}, median {}, p90 {}, p99 {}, max {}\n", key, summary.rows, things,
                  summary.files > 1 ? fmt::format(" in {} files", summary.files) : "",
                  summary.skipped > 0 ? fmt::format(", and {} skipped", summary.skipped) : "", summary.shortest,
                  summary.median, summary.p90, summary.p99, summary.longest);
  for (const std::string& format : summary.formats) text += "  " + format + "\n";
  return text;
}

std::string describe_first(const Prompt& prompt) {
  return fmt::format("first prompt{}, as the model sees it ({}):\n-----\n{}\n-----\n",
                     prompt.source.empty() ? "" : " of " + prompt.source, plural(prompt.tokens.size(), "token"),
                     prompt.text);
}

/// A config that names prompts to evaluate on and none to train on is meant for `troupe eval`.
Purpose purpose_of(const std::string& file, const std::vector<Entry>& entries) {
  Diagnostics unreported;
  const Config config = config_from_entries(file, entries, Purpose::evaluate, unreported);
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
  if (plan.teacher) text += describe_model("teacher", *plan.teacher);
  if (plan.reference) text += describe_model("reference", *plan.reference);
  const RunKind kind = plan.config.kind;
  const char* const things = trains_on_pairs(kind) ? "pairs" : is_supervised(kind) ? "examples" : "prompts";
  for (const char* section : {"data.train", "data.eval"}) {
    for (const auto& [key, summary] : plan.data_summaries) {
      if (is_within(key, section)) text += describe_data(key, summary, things);
    }
  }
  return text;
}

void print_first_prompts(RunPlan& plan) {
  const bool scores = plan.reward && plan.config.rl.environment.uses_reward();
  plan.reward.reset();  // The reward's script may hold memory that the trial runs below need.
  for (const Prompt& first : first_prompts(plan)) {
    print_result(describe_first(first));
    if (plan.data.episodes) print_result(try_environment(plan, first));
    if (scores && plan.config.rl.rewards(first.source))
      print_result(fmt::format("label: '{}'\n{}", first.label, try_reward_on(plan, first)));
  }
}

}  // namespace

int check_command(const ConfigArguments& arguments) {
  Diagnostics diagnostics;
  // The file may be a pipe, which can be read only once.
  const std::vector<Entry> entries = read_entries(arguments.file, arguments.overrides, diagnostics);
  const Purpose purpose = purpose_of(arguments.file, entries);
  RunPlan plan = plan_run(config_from_entries(arguments.file, entries, purpose, diagnostics), purpose, diagnostics);
  // Print the memory estimate despite mistakes: it shows why a model does not fit, and needs no weights on disk.
  if (purpose == Purpose::train && !diagnostics.mistakes().empty() && can_estimate(plan, diagnostics)) {
    print_result(describe_placement(plan));
  }
  if (plan.config.kind == RunKind::serve) {
    diagnostics.report();
    print_result(describe_inputs(plan) + describe_placement(plan) + "no mistakes found\n");
    return exit_status::done;
  }
  if (purpose == Purpose::train && !diagnostics.refused("run.dir")) {
    // A run folder that is in use is only a warning, so that a running or finished run's config still passes.
    if (const auto problem = run_folder_problem(plan.config.run_dir)) {
      const bool resumable = holds_run(plan.config.run_dir) && !holds_server(plan.config.run_dir);
      diagnostics.warn(
          plan.config.place("run.dir"), "run.dir",
          resumable
              ? "holds a run already; go on with it with `troupe train --resume`, or choose another with run.dir=PATH"
              : *problem);
    }
  }
  diagnostics.report();

  print_result(describe_inputs(plan));
  if (purpose == Purpose::train) print_result(describe_placement(plan));
  if (is_supervised(plan.config.kind)) {
    print_result(describe_examples(plan));
  } else {
    print_first_prompts(plan);
  }
  print_result("no mistakes found\n");
  return exit_status::done;
}

}  // namespace troupe
