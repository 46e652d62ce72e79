#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engines/distributed/thread_group.h"
#include "engines/inference/decode_graphs.h"
#include "engines/inference/scheduler.h"
#include "engines/inference/weight_adopter.h"
#include "engines/model/transformer.h"
#include "engines/ops/attention.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/delta.h"
#include "engines/ops/logits.h"

namespace troupe {

/// The settings' limits, with the pages and recurrent states that the KV cache's budget holds. Throws InputError.
SchedulerLimits scheduler_limits(const InferenceEngineSettings& settings, const ModelLayout& layout);

/// Runs a generator's forward passes on its devices. Each device has a thread, a tensor-parallel shard of the weights,
/// and its heads' part of every page of the KV cache. All weights must have been adopted by `adopter`.
class ModelRunner {
 public:
  ModelRunner(const InferenceEngineSettings& settings, const std::shared_ptr<const ModelLayout>& layout,
              const WeightAdopter& adopter, const SchedulerLimits& limits);

  /// Also records the routing of the groups that ask for it.
  std::vector<DrawnToken> run(const BatchPlan& plan, std::span<const TokenDraw> draws);

  /// Scores a prompt's tokens without using the KV cache. Throws InputError.
  PromptScores score(const NamedTensors& weights, std::span<const Token> prompt, Index likeliest);

  /// Frees the buffers that forward passes reuse, and the KV cache too unless it `holds_pages`. On a GPU that no other
  /// role takes turns with, the cache stays: a trainer could split its blocks, and leave no room to allocate it again.
  void release_memory(bool holds_pages);

 private:
  struct Device {
    Placement placement;
    Transformer transformer;
    KvCache cache;
    std::optional<StateCache> states;
    Recycler recycler;
    DeviceBatch batch;
    DecodeGraphs graphs;

    [[nodiscard]] at::Tensor hidden_states(const BatchPlan& plan, const WeightProvider& weights);
    void prepare(const PackedTokens& tokens);
  };

  const WeightAdopter& adopter_;
  bool shares_device_;
  ThreadGroup threads_;
  std::deque<Device> devices_;
};

}  // namespace troupe
