#include "pipelines/sft/batches.h"

#include <algorithm>
#include <utility>

#include "engines/data/examples.h"
#include "engines/data/prompt_order.h"

namespace troupe {

void ExampleBatch::add(const ExampleSource& examples, std::int64_t index) {
  const Example example = examples.at(static_cast<std::size_t>(index));
  const auto& mask = example.mask;
  // What comes before the first learnt token needs no logits, and what follows the last needs nothing.
  const auto first = std::ranges::find(mask, 1) - mask.begin();
  const auto end = mask.rend() - std::ranges::find(mask.rbegin(), mask.rend(), 1);
  const auto start = example.tokens.begin();
  TrainingResponse response{.tokens = {start + first, start + end},
                            .weights = std::vector<float>(mask.begin() + first, mask.begin() + end)};
  batch.groups.push_back({.prompt = {start, start + first}});
  batch.groups.back().responses.push_back(std::move(response));
  learnt_tokens += std::ranges::count(mask, 1);
  tokens += std::ssize(example.tokens);
}

std::int64_t steps_per_epoch(const ExampleSource& examples, std::int64_t batch_size) {
  return (static_cast<std::int64_t>(examples.size()) + batch_size - 1) / batch_size;
}

StepRows rows_of_step(const ExampleSource& examples, const SftSettings& settings, std::int64_t step) {
  const PromptOrder order{
      .rows = static_cast<std::int64_t>(examples.size()), .seed = settings.seed, .shuffle = settings.shuffle};
  const std::int64_t steps = steps_per_epoch(examples, settings.batch_size);
  StepRows rows{.epoch = (step - 1) / steps};
  const std::int64_t first = (step - 1) % steps * settings.batch_size;
  for (std::int64_t place = first; place < std::min(order.rows, first + settings.batch_size); ++place) {
    rows.indices.push_back(order.at(rows.epoch * order.rows + place).row);
  }
  return rows;
}

ExampleBatch batch_of_step(const ExampleSource& examples, const SftSettings& settings, std::int64_t step) {
  const StepRows rows = rows_of_step(examples, settings, step);
  ExampleBatch batch{.epoch = rows.epoch};
  for (const std::int64_t index : rows.indices) batch.add(examples, index);
  return batch;
}

std::vector<std::vector<std::int64_t>> held_out_batches(const ExampleSource& examples, const SftSettings& settings) {
  const auto all = static_cast<std::int64_t>(examples.size());
  std::vector<std::vector<std::int64_t>> batches;
  for (std::int64_t index = 0; index < std::min(all, settings.eval_max_rows.value_or(all)); ++index) {
    if (index % settings.batch_size == 0) batches.emplace_back();
    batches.back().push_back(index);
  }
  return batches;
}

}  // namespace troupe
