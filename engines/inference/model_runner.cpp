#include "engines/inference/model_runner.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "engines/devices/devices.h"
#include "engines/inference/prompt_scores.h"
#include "engines/ops/compute_scope.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

/// The KV cache's default size on a GPU: what is left beside three versions of the weights: the latest, the next and a
/// pinned one. A GPU's pages take memory whether or not they are used, so the cache is at most twice what a full batch
/// can fill.
Index automatic_gpu_bytes(const InferenceEngineSettings& settings, const ModelLayout& layout, Index memory,
                          Index token_bytes) {
  Index weights = 0;
  for (const TensorSlot& slot : layout.slots()) weights += c10::multiply_integers(slot.shape);
  weights *= static_cast<Index>(tensor_options(settings.placement).dtype().itemsize());
  const Index spare = std::max(memory / 5 * 4 - 3 * weights, memory / 10);
  return std::min(spare, 2 * settings.max_batch * (layout.architecture.context + 2 * page_tokens) * token_bytes);
}

}  // namespace

Index cache_pages(const InferenceEngineSettings& settings, const ModelLayout& layout) {
  const bool on_gpu = settings.placement.device == DeviceKind::cuda;
  const Index memory = device_memory_bytes(settings.placement) * (on_gpu ? std::ssize(placements_of(settings)) : 1);
  if (settings.kv_cache_bytes > memory) {
    throw InputError("the KV cache's budget is more than this machine's memory; lower it");
  }
  const Index token_bytes =
      layout.architecture.kv_bytes_per_token() / (settings.placement.dtype == ComputeType::bf16 ? 2 : 1);
  Index bytes = settings.kv_cache_bytes;
  if (bytes <= 0) bytes = on_gpu ? automatic_gpu_bytes(settings, layout, memory, token_bytes) : memory / 4;
  return std::min<Index>(bytes / (token_bytes * page_tokens), std::numeric_limits<Page>::max());
}

ModelRunner::ModelRunner(const InferenceEngineSettings& settings, const std::shared_ptr<const ModelLayout>& layout,
                         const WeightAdopter& adopter, Index pages)
    : adopter_(adopter), shares_device_(settings.shares_device), threads_(placements_of(settings).size()) {
  for (const Placement placement : placements_of(settings)) {
    Transformer transformer(layout, placement, /*recompute_activations=*/false,
                            {threads_.group(devices_.size()), ResidualRows::whole});
    KvCache cache(transformer.own_architecture().kv_specs(), pages, tensor_options(placement));
    devices_.push_back({.placement = placement, .transformer = std::move(transformer), .cache = std::move(cache)});
  }
}

std::vector<DrawnToken> ModelRunner::run(const BatchPlan& plan, std::span<const TokenDraw> draws) {
  std::vector<DrawnToken> drawn;
  const auto pass = [&](std::size_t rank) {
    Device& device = devices_[rank];
    const ComputeScope scope(device.placement);
    const Recycler::Scope recycling(device.recycler);
    const NamedWeights& weights = adopter_.shard(*plan.weights->tensors, rank);
    device.transformer.prepare(plan.tokens, device.batch);
    device.cache.prepare(plan.segments);
    const at::Tensor hidden = device.transformer.hidden_states(
        weights, device.batch,
        [&](Index layer, const AttentionInput& input) { return device.cache.attend(layer, input); });
    const at::Tensor logits = device.transformer.logits(weights, hidden);
    if (rank == 0) drawn = draw_tokens(logits, draws);
  };
  threads_.run(std::cref(pass));  // Wrapping a reference keeps std::function from allocating.
  return drawn;
}

PromptScores ModelRunner::score(const NamedTensors& weights, std::span<const Token> prompt, Index likeliest) {
  PromptScores scores;
  threads_.run([&](std::size_t rank) {
    const ComputeScope scope(devices_[rank].placement);
    PromptScores own = score_prompt(devices_[rank].transformer, adopter_.shard(weights, rank), prompt, likeliest);
    if (rank == 0) scores = std::move(own);
  });
  return scores;
}

void ModelRunner::release_memory(bool holds_pages) {
  for (Device& device : devices_) {
    device.batch = {};
    device.recycler.release();
    if (!holds_pages) device.cache.release();
    if (shares_device_) release_cached_memory(device.placement);
  }
}

}  // namespace troupe
