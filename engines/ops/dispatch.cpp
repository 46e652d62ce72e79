#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <utility>

#include "engines/ops/adamw.h"
#include "engines/ops/attention.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cuda/cuda_ops.h"
#include "engines/ops/linear.h"
#include "engines/ops/logits.h"
#include "engines/ops/rowwise.h"
#include "engines/support/interrupt.h"

// Each operation goes to one of its forms: cpu/ for fp32 on a CPU that has kernels, cuda/ where a GPU has a fused
// operator, and otherwise reference/, against which the other two are tested.
namespace troupe {
namespace {

RaggedAttention ragged_attention_on(at::Device device) {
  return device.is_cuda() ? cuda::ragged_attention : reference::ragged_attention;
}

}  // namespace

at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, Remake remake_input) {
  throw_if_interrupted();
  if (layer.packed_by != nullptr) return cpu::linear(input, layer, std::move(remake_input));
  return reference::linear(input, layer, remake_input);
}

at::Tensor embed(const at::Tensor& ids, const LinearWeights& table, at::ScalarType type) {
  return table.packed_by != nullptr ? cpu::embed(ids, table) : reference::embed(ids, table.weight, type);
}

at::Tensor normalize(const at::Tensor& input, const LinearWeights& layer, NormKind kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(input)) return cpu::normalize(*kernels, input, layer, kind);
  return reference::normalize(input, layer, kind);
}

at::Tensor normalize_heads(const at::Tensor& qkv, HeadShape shape, const LinearWeights& queries,
                           const LinearWeights& keys, NormKind kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(qkv))
    return cpu::normalize_heads(*kernels, qkv, shape, queries, keys, kind);
  return reference::normalize_heads(qkv, shape, queries, keys, kind);
}

Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const LinearWeights& layer, NormKind kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(residual))
    return cpu::add_norm(*kernels, residual, delta, layer, kind);
  return reference::add_norm(residual, delta, layer, kind);
}

at::Tensor activate(const at::Tensor& input, Activation kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(input)) return cpu::activate(*kernels, input, kind);
  return reference::activate(input, kind);
}

at::Tensor zeros_like_rows(const at::Tensor& rows) {
  if (cpu::kernels_for(rows) == nullptr) return at::zeros_like(rows);
  at::Tensor zeros = new_matrix_like(rows);
  std::fill_n(floats(zeros), zeros.numel(), 0.0F);
  return zeros;
}

PackedAttention::PackedAttention(const std::vector<Segment>& segments, const at::TensorOptions& options)
    : kernels_(cpu::kernels_for(options)) {
  if (kernels_ != nullptr) {
    segments_ = std::make_shared<std::vector<Segment>>(segments);
  } else {
    plan_ = std::make_shared<reference::GatherPlan>(segments, options.device(), ragged_attention_on(options.device()));
  }
}

at::Tensor PackedAttention::operator()(const AttentionInput& input) const {
  return kernels_ != nullptr ? cpu::packed_attention(*kernels_, input, *segments_)
                             : reference::packed_attention(input, plan_);
}

KvCache::Form KvCache::choose_form(const std::vector<KvSpec>& layers, Index pages, const at::TensorOptions& options) {
  if (const CpuKernels* kernels = cpu::kernels_for(options)) return cpu::PagedCache(*kernels, layers);
  return reference::GatheringCache(layers, pages, options, ragged_attention_on(options.device()));
}

KvCache::KvCache(const std::vector<KvSpec>& layers, Index pages, const at::TensorOptions& options)
    : form_(choose_form(layers, pages, options)) {}

void KvCache::prepare(std::span<const CachedSegment> segments) {
  std::visit([&](auto& cache) { cache.prepare(segments); }, form_);
}

at::Tensor KvCache::attend(Index layer, const AttentionInput& input) {
  return std::visit([&](auto& cache) { return cache.attend(layer, input); }, form_);
}

void KvCache::release() {
  std::visit([](auto& cache) { cache.release(); }, form_);
}

std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws) {
  if (const CpuKernels* kernels = cpu::kernels_for(logits)) return cpu::draw_tokens(*kernels, logits, draws);
  return reference::draw_tokens(logits, draws);
}

TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature) {
  if (const CpuKernels* kernels = cpu::kernels_for(logits))
    return cpu::score_tokens(*kernels, logits, targets, temperature);
  return reference::score_tokens(logits, targets, temperature);
}

double sum_of_squared_gradients(std::span<const AdamState> states) {
  double sum = 0;
  Tensors for_reference;
  for (const AdamState& state : states) {
    const at::Tensor& gradient = gradient_of(state.parameter);
    if (const CpuKernels* kernels = cpu::kernels_for(gradient)) {
      sum += cpu::sum_of_squares(*kernels, gradient);
    } else if (gradient.numel() > 0) {
      for_reference.push_back(gradient);
    }
  }
  return sum + reference::sum_of_squares(for_reference);
}

void adamw_update(std::span<const AdamState> states, const OptimizerSettings& settings, std::int64_t step,
                  double gradient_scale) {
  while (!states.empty()) {
    std::size_t updated = 1;
    if (const CpuKernels* kernels = cpu::kernels_for(states[0].parameter)) {
      cpu::adamw_update(*kernels, states[0], settings, step, gradient_scale);
    } else {
      updated = reference::adamw_update(states, settings, step, gradient_scale);
    }
    for (const AdamState& state : states.first(updated)) {
      const at::Tensor weights = gradient_of(state.parameter);
      state.parameter.mutable_grad().reset();
      state.parameter.set_data(weights);
    }
    states = states.subspan(updated);
  }
}

}  // namespace troupe
