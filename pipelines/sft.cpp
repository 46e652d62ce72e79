// Supervised fine-tuning, on one page. DriverShell saves, evaluates, pauses and stops between the steps.

#include "pipelines/sft.h"

#include <utility>

#include "pipelines/sft/held_out_loss.h"

namespace troupe {

Task<> SftPipeline::train_step(std::int64_t step) {
  co_await begin_update();
  ExampleBatch batch = next_batch_ ? std::move(*next_batch_) : batch_of_step(*data().train, settings(), step);
  const Reply<AccumulateResult> accumulating = roles().accumulate(
      Trainer::policy, {.batch = std::move(batch.batch), .loss = {.name = "cross_entropy"}, .last = true});
  next_batch_ = batch_of_step(*data().train, settings(), step + 1);  // While the trainer computes.
  AccumulateResult sums = co_await accumulating;

  const auto tokens = static_cast<double>(batch.learnt_tokens);
  const Metrics metrics{{"data/epoch", static_cast<double>(batch.epoch)},
                        {"tokens/trained", tokens},
                        {"tokens/total", static_cast<double>(batch.tokens)},
                        {"policy/entropy", sums.totals[total::entropy] / tokens}};
  co_await update(step, sums.totals, tokens, metrics);
  co_return {};
}

/// The trainer still holds these weights, since training waits for the evaluation.
Task<Metrics> SftPipeline::evaluate(WeightSnapshot /*weights*/) {
  return held_out_loss(roles(), data().eval, settings());
}

}  // namespace troupe
