#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>

#include "engines/inference/scheduler.h"
#include "engines/model/device_batch.h"
#include "engines/ops/cuda/backend.h"

namespace troupe {

/// Runs passes that only decode as CUDA graphs, since launching their kernels one by one takes longer than running
/// them. A graph holds its weights' addresses, so each version has its own, captured when a size is first needed.
class DecodeGraphs {
 public:
  using Forward = std::function<at::Tensor(const DeviceBatch&)>;
  /// Turns on and off a mode in which a pass leaves the recurrent states as they are. A new graph is tried in it.
  using SetDryRun = std::function<void(bool)>;

  /// Without a pool, no pass is taken.
  DecodeGraphs() = default;
  explicit DecodeGraphs(std::unique_ptr<cuda::GraphPool> pool) : pool_(std::move(pool)) {}

  /// The rows to which the plan must be padded, or nothing if it must run as it is.
  [[nodiscard]] std::optional<Index> padded_rows(const BatchPlan& plan) const;

  /// What `forward` gives for the padded batch. It is valid until the next call. The first graph of each size is
  /// compared with a pass outside it; if they disagree, or a capture fails, that is logged and no graph is used again.
  at::Tensor run(const std::shared_ptr<const NamedTensors>& weights, const DeviceBatch& batch, const Forward& forward,
                 const SetDryRun& set_dry_run = nullptr);

  /// For when the KV cache has moved.
  void clear() { graphs_.clear(); }

 private:
  struct Graph {
    std::weak_ptr<const NamedTensors> weights;
    DeviceBatch batch;
    at::Tensor output;
    cuda::GraphPool::Replay replay;

    /// Leaves in `given` the experts that the pass chose.
    [[nodiscard]] at::Tensor run(const DeviceBatch& given) const;
  };

  const Graph& capture(const std::shared_ptr<const NamedTensors>& weights, const DeviceBatch& batch,
                       const Forward& forward);

  std::unique_ptr<cuda::GraphPool> pool_;
  std::list<Graph> graphs_;
  std::set<Index> compared_sizes_;
};

}  // namespace troupe
