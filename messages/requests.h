#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/sampling.h"
#include "messages/scoring.h"
#include "messages/training.h"
#include "messages/weights.h"

namespace troupe {

struct GenerateRequest {
  SampleRequest sample;                  ///< Its id is the caller's own, and comes back with the group.
  Version min_version = 0;               ///< The group starts once the generator holds this version or a newer one.
  std::optional<WeightSnapshot> pinned;  ///< Samples every token, in place of the latest weights.

  TROUPE_FIELDS(sample, min_version, pinned)
};

struct Subscribe {
  TROUPE_FIELDS()
};

struct Installed {
  Version version = 0;

  TROUPE_FIELDS(version)
};

struct UsageRequest {
  TROUPE_FIELDS()
};

/// Since the generator started.
struct GeneratorUsage {
  std::int64_t sampled_tokens = 0;
  double idle_seconds = 0.0;  ///< With nothing to sample, or leaving its cores to another role.
  double install_seconds = 0.0;

  TROUPE_FIELDS(sampled_tokens, idle_seconds, install_seconds)
};

struct GroupScores {
  std::vector<Score> scores;

  TROUPE_FIELDS(scores)
};

struct ForwardRequest {
  TrainingBatch batch;

  TROUPE_FIELDS(batch)
};

struct AccumulateRequest {
  TrainingBatch batch;
  LossSettings loss;

  TROUPE_FIELDS(batch, loss)
};

struct AccumulateResult {
  Totals totals;

  TROUPE_FIELDS(totals)
};

struct SnapshotRequest {
  Version version = 0;  ///< What to call the weights as they are now.

  TROUPE_FIELDS(version)
};

}  // namespace troupe
