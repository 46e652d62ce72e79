// DPO and reward models, on one page. Both raise the chosen response's score over the rejected one's, and differ only
// in what a score is. DriverShell saves, evaluates, pauses and stops between the steps.

#include "pipelines/preferences.h"

#include <fmt/format.h>

#include "pipelines/sft/batches.h"

namespace troupe {

Task<> PreferencePipeline::train_step(std::int64_t step) {
  const StepRows rows = rows_of_step(*data().train, settings(), step);
  PairBatch pairs = co_await batches_.make(roles(), *data().train, rows.indices);
  co_await begin_update();
  AccumulateRequest request{.batch = std::move(pairs.batch), .loss = {.name = "preference"}, .last = true};
  request.loss.options["beta"] = fmt::to_string(scoring_.beta);
  AccumulateResult sums = co_await roles().accumulate(Trainer::policy, std::move(request));

  const auto count = static_cast<double>(rows.indices.size());
  Metrics metrics{{"data/epoch", static_cast<double>(rows.epoch)},
                  {"tokens/trained", static_cast<double>(pairs.response_tokens)},
                  {"tokens/total", static_cast<double>(pairs.tokens)}};
  if (!scoring_.by_classifier) metrics["policy/entropy"] = sums.totals[total::entropy] / sums.totals[total::tokens];
  report_pairs(scoring_.by_classifier ? "reward_model/" : "dpo/", sums.totals, count, metrics);
  co_await update(step, sums.totals, count, metrics);
  co_return {};
}

/// The trainer still holds these weights, since training waits for the evaluation.
Task<Metrics> PreferencePipeline::evaluate(WeightSnapshot /*weights*/) {
  Metrics metrics;
  const auto report = [&metrics](const std::string& prefix, Totals sums, double count) {
    metrics[prefix + "loss"] = sums[total::loss] / count;
    report_pairs(prefix, sums, count, metrics);
  };
  Totals all;
  double all_count = 0;
  for (const EvalExamples& source : data().eval) {
    Totals sums;
    double count = 0;
    for (const std::vector<std::int64_t>& indices : held_out_batches(*source.examples, settings())) {
      const PairBatch pairs = co_await batches_.make(roles(), *source.examples, indices);
      const Reply<ForwardResult> forward = roles().forward(Trainer::policy, {.batch = pairs.batch});
      const ForwardResult result = co_await forward;
      add_pair_totals(pairs.batch, result, scoring_.beta, sums);
      count += static_cast<double>(indices.size());
    }
    if (data().eval.size() > 1) report("eval/" + source.name + "/", sums, count);
    for (const auto& [name, sum] : sums) all[name] += sum;
    all_count += count;
  }
  report("eval/", all, all_count);
  co_return metrics;
}

}  // namespace troupe
