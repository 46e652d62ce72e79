#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "messages/train_result.h"

namespace troupe {

class ExampleSource;

/// In DPO a response's score is beta times its log-ratio to the reference. A classifier's is its value at the last
/// token that is not `padding`.
struct PairScoring {
  double beta = 1.0;
  bool by_classifier = false;
  Token padding = -1;
};

/// Each group is a prompt with its chosen and its rejected response, as the loss `preference` takes them.
struct PairBatch {
  TrainingBatch batch{.whole_groups = true};
  std::int64_t response_tokens = 0;
  std::int64_t tokens = 0;  ///< With each prompt once.
};

/// Makes batches, and asks the reference about each pair only once, however many epochs and evaluations read it.
class PairBatches {
 public:
  explicit PairBatches(PairScoring scoring) : scoring_(scoring) {}

  /// The arguments must outlive the task.
  Task<PairBatch> make(Roles& roles, const ExampleSource& pairs, const std::vector<std::int64_t>& indices);

 private:
  using PairId = std::pair<const ExampleSource*, std::int64_t>;

  PairScoring scoring_;
  std::map<PairId, std::array<double, 2>> reference_sums_;
};

/// What the loss `preference` would report of a batch, from the outputs of a forward pass.
void add_pair_totals(const TrainingBatch& batch, const ForwardResult& result, double beta, Totals& totals);

/// Adds the accuracy, the margin and the mean scores of `count` pairs.
void report_pairs(const std::string& prefix, const Totals& totals, double count, Metrics& metrics);

}  // namespace troupe
