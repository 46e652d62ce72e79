#pragma once

#include <cstdint>

#include "messages/training.h"
#include "pipelines/sft/settings.h"

namespace troupe {

/// Each example is a group of its own, so that no token attends to another example.
struct ExampleBatch {
  TrainingBatch batch;
  std::int64_t epoch = 0;  ///< From 0.
  std::int64_t learnt_tokens = 0;
  std::int64_t tokens = 0;

  void add(const ExampleSource& examples, std::int64_t index);
};

/// The last batch of an epoch may be smaller.
std::int64_t steps_per_epoch(const ExampleSource& examples, std::int64_t batch_size);

struct StepRows {
  std::int64_t epoch = 0;
  std::vector<std::int64_t> indices;
};

/// The rows follow from the step alone, so a checkpoint needs no position in the data.
StepRows rows_of_step(const ExampleSource& examples, const SftSettings& settings, std::int64_t step);
ExampleBatch batch_of_step(const ExampleSource& examples, const SftSettings& settings, std::int64_t step);

/// The indices of the rows that are evaluated, a batch at a time.
std::vector<std::vector<std::int64_t>> held_out_batches(const ExampleSource& examples, const SftSettings& settings);

}  // namespace troupe
