#include "engines/inference/decode_graphs.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "engines/devices/devices.h"
#include "engines/support/interrupt.h"

namespace troupe {

std::optional<Index> DecodeGraphs::padded_rows(const BatchPlan& plan) const {
  // Up to a step, a pass takes as long as reading the weights does, so padding costs little.
  constexpr Index least = 4;
  constexpr Index step = 64;
  const Index rows = plan.tokens.rows();
  if (!pool_ || rows != std::ssize(plan.segments) || rows != std::ssize(plan.tokens.output_rows)) return std::nullopt;
  if (rows > step) return ceil_div(rows, step) * step;
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(std::max(rows, least))));
}

at::Tensor DecodeGraphs::Graph::run(const DeviceBatch& given) const {
  batch.copy_from(given);
  replay();
  if (given.router.chosen.defined()) given.router.chosen.copy_(batch.router.chosen);
  return output;
}

at::Tensor DecodeGraphs::run(const std::shared_ptr<const NamedTensors>& weights, const DeviceBatch& batch,
                             const Forward& forward, const SetDryRun& set_dry_run) {
  std::erase_if(graphs_, [](const Graph& graph) { return graph.weights.expired(); });
  for (const Graph& graph : graphs_) {
    if (graph.batch.rows == batch.rows && graph.weights.lock() == weights) return graph.run(batch);
  }
  const Graph* graph = nullptr;
  if (set_dry_run) set_dry_run(true);
  try {
    graph = &capture(weights, batch, forward);
  } catch (const Interrupted&) {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    // The allocator cannot free its cache during a capture. The next pass of this size tries again.
    release_cached_memory({.device = batch.device.is_cuda() ? DeviceKind::cuda : DeviceKind::cpu});
  } catch (const std::exception& error) {
    spdlog::warn("CUDA graphs are not used, so decoding is slower: {}", error.what());
    graphs_.clear();
    pool_.reset();
  }
  if (set_dry_run) set_dry_run(false);
  if (graph != nullptr) return set_dry_run ? graph->run(batch) : graph->output;
  return forward(batch);
}

const DecodeGraphs::Graph& DecodeGraphs::capture(const std::shared_ptr<const NamedTensors>& weights,
                                                 const DeviceBatch& batch, const Forward& forward) {
  // This pass also has the libraries load their kernels, which they may not do during a capture.
  const at::Tensor expected = compared_sizes_.contains(batch.rows) ? at::Tensor() : forward(batch);
  Graph graph{.weights = weights, .batch = batch};
  graph.replay = pool_->capture([&] { graph.output = forward(graph.batch); });
  graph.replay();
  constexpr double tolerance = 1e-2;
  if (expected.defined() &&
      graph.output.isclose(expected, tolerance, tolerance, /*equal_nan=*/true).logical_not().any().item<bool>()) {
    throw std::runtime_error("a graph disagrees with the pass that it captured");
  }
  compared_sizes_.insert(batch.rows);
  return graphs_.emplace_back(std::move(graph));
}

}  // namespace troupe
