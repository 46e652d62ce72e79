#pragma once

#include <functional>
#include <vector>

#include "engines/training/head_pass.h"

namespace troupe {

/// What it takes to compute the gradient since the last step again. Kernels add to the gradient in place, so a backward
/// pass that runs out of memory leaves a sum that cannot be taken apart. The log keeps each batch's tokens, and the
/// gradient of its loss by their scores, so the loss itself need not outlive its call.
class GradientLog {
 public:
  /// `micros` are the part of `batch` that gave `record`.
  void add(const TrainingBatch& batch, const std::vector<MicroBatch>& micros, const LossRecord& record);

  /// Calls `accumulate` with each batch, and a loss that has the same gradient as that batch's had.
  void replay(const std::function<void(const TrainingBatch&, const Loss&)>& accumulate) const;

 private:
  struct Entry {
    TrainingBatch batch;
    std::vector<TokenScores> gradients;
    std::vector<Index> chunk_rows;
  };

  std::vector<Entry> entries_;
};

}  // namespace troupe
