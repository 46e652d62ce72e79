#include "engines/inference/model_runner.h"

#include <ATen/ops/full.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "engines/devices/devices.h"
#include "engines/inference/prompt_scores.h"
#include "engines/inference/routing_record.h"
#include "engines/ops/checks/checks.h"
#include "engines/ops/compute_scope.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

/// The KV cache's default size on a GPU: the free memory that is left beside three versions of the weights: the latest,
/// the next and a pinned one. A GPU's pages take memory whether or not they are used, so the cache is at most twice
/// what a full batch can fill.
Index automatic_gpu_bytes(const InferenceEngineSettings& settings, const ModelLayout& layout, Index token_bytes) {
  const Index memory = free_memory_bytes(settings.placement) * std::ssize(placements_of(settings));
  Index weights = 0;
  for (const TensorSlot& slot : layout.slots()) weights += c10::multiply_integers(slot.shape);
  weights *= static_cast<Index>(tensor_options(settings.placement).dtype().itemsize());
  const Architecture& model = layout.architecture;
  const Index spare = std::max(memory / 5 * 4 - 3 * weights, memory / 10);
  return std::min(spare,
                  2 * settings.max_batch * ((model.context + 2 * page_tokens) * token_bytes + 2 * model.state_bytes()));
}

}  // namespace

SchedulerLimits scheduler_limits(const InferenceEngineSettings& settings, const ModelLayout& layout) {
  const bool on_gpu = settings.placement.device == DeviceKind::cuda;
  const Index memory = device_memory_bytes(settings.placement) * (on_gpu ? std::ssize(placements_of(settings)) : 1);
  if (settings.kv_cache_bytes > memory) {
    throw InputError("the KV cache's budget is more than this machine's memory; lower it");
  }
  const Index token_bytes =
      layout.architecture.kv_bytes_per_token() / (settings.placement.dtype == ComputeType::bf16 ? 2 : 1);
  Index bytes = settings.kv_cache_bytes;
  if (bytes <= 0) bytes = on_gpu ? automatic_gpu_bytes(settings, layout, token_bytes) : memory / 4;
  SchedulerLimits limits{.max_batch = settings.max_batch, .prefill_tokens = settings.prefill_tokens};
  if (const Index state_bytes = layout.architecture.state_bytes(); state_bytes > 0) {
    // A full batch needs a state for each response, and at most as many for their prompts.
    limits.states = std::max<Index>(2, std::min(bytes / 2 / state_bytes, 2 * settings.max_batch));
    bytes = std::max<Index>(0, bytes - limits.states * state_bytes);
  }
  limits.pages =
      std::min<Index>(bytes / std::max<Index>(1, token_bytes * page_tokens), std::numeric_limits<Page>::max());
  return limits;
}

ModelRunner::ModelRunner(const InferenceEngineSettings& settings, const std::shared_ptr<const ModelLayout>& layout,
                         const WeightAdopter& adopter, const SchedulerLimits& limits)
    : adopter_(adopter), shares_device_(settings.shares_device), threads_(placements_of(settings).size()) {
  for (const Placement placement : placements_of(settings)) {
    const ComputeScope scope(placement, StreamRole::generator);
    check_fused_operations(placement);
    Transformer transformer(layout, placement, /*recompute_activations=*/false,
                            {threads_.group(devices_.size()), ResidualRows::whole});
    KvCache cache(transformer.own_architecture().kv_specs(), limits.pages, tensor_options(placement), placement.dtype);
    devices_.push_back({.placement = placement, .transformer = std::move(transformer), .cache = std::move(cache)});
    if (limits.states == 0) continue;
    Device& device = devices_.back();
    device.states.emplace(device.transformer.own_architecture().recurrent_states(), limits.states,
                          tensor_options(placement));
  }
  // The threads of a tensor-parallel generator meet on the host in every layer, which a graph cannot hold.
  Device& first = devices_.front();
  const at::TensorOptions& options = first.transformer.options();
  const cuda::Backend* const backend = cuda::backend_for(cuda::Fused::graph, options);
  if (backend != nullptr && devices_.size() == 1 && first.cache.suits_graphs()) {
    first.graphs = DecodeGraphs(backend->graph_pool(options.device()));
  }
}

void ModelRunner::Device::prepare(const PackedTokens& tokens) {
  transformer.prepare(tokens, batch);
  const RoutingShape& routing = transformer.own_architecture().routing;
  if (routing.layers == 0) return;
  batch.router.chosen =
      at::full({batch.rows, routing.layers, routing.experts_per_token}, -1, transformer.options().dtype(at::kInt));
}

at::Tensor ModelRunner::Device::hidden_states(const BatchPlan& plan, const WeightProvider& weights) {
  const auto forward = [&](const DeviceBatch& prepared) {
    return transformer.hidden_states(
        weights, prepared,
        {.attend = [this](Index layer, const AttentionInput& input) { return cache.attend(layer, input); },
         .recur = [this](Index layer, const DeltaInput& input) { return states.value().advance(layer, input); }});
  };
  const std::optional<Index> rows = graphs.padded_rows(plan);
  if (!rows || (states && std::ranges::count(plan.owners, nullptr, &BatchPlan::Owner::response) > 0)) {
    prepare(plan.tokens);
    cache.prepare(plan.segments);
    if (states) states->prepare(plan.segments);
    return forward(batch);
  }
  PackedTokens padded = plan.tokens;
  while (padded.rows() < *rows) {
    padded.output_rows.push_back(padded.rows());
    padded.append(std::array<Token, 1>{}, 0);
  }
  batch = {};  // A graph may hold the last batch's tensors.
  prepare(padded);
  cache.prepare_padded(plan.segments, *rows);
  DecodeGraphs::SetDryRun set_dry_run;
  if (states) {
    states->prepare_padded(plan.segments, *rows);
    set_dry_run = [&cached = *states](bool dry) { cached.set_dry_run(dry); };
  }
  return graphs.run(plan.weights->tensors, batch, forward, set_dry_run).narrow(0, 0, plan.tokens.rows());
}

std::vector<DrawnToken> ModelRunner::run(const BatchPlan& plan, std::span<const TokenDraw> draws) {
  std::vector<DrawnToken> drawn;
  const auto pass = [&](std::size_t rank) {
    Device& device = devices_[rank];
    const ComputeScope scope(device.placement, StreamRole::generator);
    const Recycler::Scope recycling(device.recycler);
    const NamedWeights& weights = adopter_.shard(*plan.weights->tensors, rank);
    const at::Tensor logits = device.transformer.logits(weights, device.hidden_states(plan, weights));
    if (rank > 0) return;
    drawn = draw_with_likeliest(logits, draws);
    if (!device.batch.router.chosen.defined() || !wants_routing(plan)) return;
    const at::Tensor chosen = device.batch.router.chosen.cpu();
    record_routing(plan, std::span(chosen.const_data_ptr<std::int32_t>(), chosen.numel()),
                   static_cast<std::int32_t>(chosen.stride(0)));
  };
  threads_.run(std::cref(pass));  // Wrapping a reference keeps std::function from allocating.
  return drawn;
}

PromptScores ModelRunner::score(const NamedTensors& weights, std::span<const Token> prompt, Index likeliest) {
  PromptScores scores;
  threads_.run([&](std::size_t rank) {
    const ComputeScope scope(devices_[rank].placement, StreamRole::generator);
    PromptScores own = score_prompt(devices_[rank].transformer, adopter_.shard(weights, rank), prompt, likeliest);
    if (rank == 0) scores = std::move(own);
  });
  return scores;
}

void ModelRunner::release_memory(bool holds_pages) {
  for (Device& device : devices_) {
    device.batch = {};
    device.recycler.release();
    if (!holds_pages && (shares_device_ || device.placement.device == DeviceKind::cpu)) {
      device.graphs.clear();
      device.cache.release();
      if (device.states) device.states->release();
    }
    if (shares_device_) release_cached_memory(device.placement);
  }
}

}  // namespace troupe
