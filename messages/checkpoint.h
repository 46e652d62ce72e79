#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "messages/weights.h"

namespace troupe {

/// A run between two steps. Its tensors may be on disk or in another process, and are read one at a time.
struct Checkpoint {
  std::int64_t step = 0;  ///< The last completed step.
  std::string name;       ///< Given by a user, or else empty.
  TrainerState policy;
  std::optional<TrainerState> critic;
  std::string loop;           ///< The driver's own state, as JSON.
  bool only_if_best = false;  ///< Save it only if its evaluation, which has already been reported, is the best so far.
  /// An evaluation is pending and an earlier step may yet prove the best, so saving this rotates no checkpoint out.
  bool amid_evaluation = false;

  // These are set when a run resumes from the checkpoint.
  bool reward_changed = false;
  bool environment_changed = false;
  bool lost_rows = false;  ///< The data has fewer usable rows than it had, so saved positions refer to other prompts.
};

/// Where a run keeps its checkpoints. Calls block, and come from one thread at a time.
class Checkpoints {
 public:
  virtual ~Checkpoints() = default;

  /// Every row and sample up to the checkpoint's step has been reported by now, except rows that wait for an
  /// evaluation, which the checkpoint holds. If it throws, the earlier checkpoints are as they were.
  virtual void save(const Checkpoint& checkpoint) = 0;

  /// The newest whole checkpoint, if there is one. It removes what was recorded for the steps after it.
  virtual std::optional<Checkpoint> rewind() = 0;
};

}  // namespace troupe
