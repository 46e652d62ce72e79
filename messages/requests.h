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
  std::optional<WeightSnapshot> pinned;  ///< If set, these weights sample every token, in place of the latest.
  /// The incarnation of the weights that the request is meant for. The controller sets it.
  std::int64_t incarnation = 0;

  TROUPE_FIELDS(sample, min_version, pinned, incarnation)
};

struct PartialsRequest {
  TROUPE_FIELDS()
};

/// What has been sampled so far of unfinished groups, under their callers' ids. A response that has not finished has
/// the finish `length`, so each can be handed back as a draw's `begun`.
struct PartialGroups {
  std::vector<SampledGroup> groups;

  TROUPE_FIELDS(groups)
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

/// Totals since the generator started.
struct GeneratorUsage {
  std::int64_t sampled_tokens = 0;
  double idle_seconds = 0.0;  ///< With nothing to sample, or leaving its cores to another role.
  double install_seconds = 0.0;
  std::int64_t prefilled_tokens = 0;  ///< Computed other than by a decode step.

  TROUPE_FIELDS(sampled_tokens, idle_seconds, install_seconds, prefilled_tokens)
};

struct GroupScores {
  std::vector<Score> scores;

  TROUPE_FIELDS(scores)
};

struct ForwardRequest {
  TrainingBatch batch;
  bool reference = false;  ///< Under the policy's frozen reference model.
  ModelId model = 0;

  TROUPE_FIELDS(batch, reference, model)
};

struct AccumulateRequest {
  TrainingBatch batch;
  LossSettings loss;
  bool last = false;          ///< A step follows, so ranks may exchange gradients while they compute this batch.
  bool with_outputs = false;  ///< Asks for what a forward pass would give too; then no response is skipped.
  ModelId model = 0;

  TROUPE_FIELDS(batch, loss, last, with_outputs, model)
};

struct AccumulateResult {
  Totals totals;
  std::vector<float> outputs;     ///< Of all the responses, end to end. A masked token has one too.
  std::vector<float> candidates;  ///< Likewise, with an entry for each of a token's candidates.

  TROUPE_FIELDS(totals, outputs, candidates)
};

/// What a client of the server chooses about a model.
struct ModelRecipe {
  bool critic = false;
  std::int64_t lora_rank = 0;  ///< 0 trains every weight.
  std::vector<std::string> lora_targets;
  std::optional<std::uint64_t> lora_seed;

  TROUPE_FIELDS(critic, lora_rank, lora_targets, lora_seed)
};

/// Creates or frees one of a server's models.
struct ModelChoice {
  ModelId model = 0;
  std::optional<ModelRecipe> create;  ///< Makes the model.
  bool drop = false;                  ///< Frees the model.

  TROUPE_FIELDS(model, create, drop)
};

struct SnapshotRequest {
  Version version = 0;  ///< What to call the weights as they are now.
  ModelId model = 0;

  TROUPE_FIELDS(version, model)
};

struct StateRequest {
  ModelId model = 0;

  TROUPE_FIELDS(model)
};

struct Done {
  TROUPE_FIELDS()
};

}  // namespace troupe
