#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <utility>

#include "engines/ops/adamw.h"
#include "engines/ops/attention.h"
#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cuda/cuda_ops.h"
#include "engines/ops/delta.h"
#include "engines/ops/experts.h"
#include "engines/ops/linear.h"
#include "engines/ops/logits.h"
#include "engines/ops/rowwise.h"
#include "engines/ops/tensor_options.h"
#include "engines/support/interrupt.h"

// Each operation goes to one of its forms: cpu/ on a CPU that has kernels, cuda/ where a GPU has a fused
// operation that has passed its check, and otherwise reference/, against which the other two are checked.
namespace troupe {
namespace {

using cuda::Fused;

RaggedAttention ragged_attention_for(const at::TensorOptions& options) {
  return cuda::backend_for(Fused::attention, options) != nullptr ? cuda::ragged_attention : reference::ragged_attention;
}

const cuda::Backend* norm_backend(const at::Tensor& input, NormKind kind) {
  return kind.layer_norm ? nullptr : cuda::backend_for(Fused::norm, input.options());
}

/// The CPU's attention kernels apply RoPE, but not QK-norm.
AttentionInput with_normalized_heads(const CpuKernels& kernels, AttentionInput input) {
  if (const std::optional<HeadNorm> norm = std::exchange(input.norm, std::nullopt)) {
    input.qkv = cpu::normalize_heads(kernels, input.qkv, input.shape, *norm->queries, *norm->keys, norm->kind);
  }
  return input;
}

}  // namespace

at::TensorOptions tensor_options(Placement placement) {
  at::Device device = placement.device == DeviceKind::meta ? at::kMeta : at::kCPU;
  if (placement.device == DeviceKind::cuda) device = {at::kCUDA, static_cast<at::DeviceIndex>(placement.index)};
  const bool in_bf16 = placement.dtype == ComputeType::bf16 && cpu_kernels(placement) == nullptr;
  return at::device(device).dtype(in_bf16 ? at::kBFloat16 : at::kFloat);
}

at::Tensor linear(const at::Tensor& input, const LinearWeights& layer, Remake remake_input) {
  throw_if_interrupted();
  if (layer.packed_by != nullptr) return cpu::linear(input, layer, std::move(remake_input));
  const cuda::Backend* const backend = cuda::backend_for(Fused::weight_gradient, input.options());
  return reference::linear(input, layer, remake_input,
                           backend != nullptr ? backend->add_product() : reference::add_rounded_product);
}

at::Tensor embed(const at::Tensor& ids, const LinearWeights& table, at::ScalarType type) {
  return table.packed_by != nullptr ? cpu::embed(ids, table) : reference::embed(ids, table.weight, type);
}

at::Tensor normalize(const at::Tensor& input, const LinearWeights& layer, NormKind kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(input)) return cpu::normalize(*kernels, input, layer, kind);
  if (const auto* gpu = norm_backend(input, kind)) return cuda::add_norm(*gpu, input, {}, layer, kind).normed;
  return reference::normalize(input, layer, kind);
}

Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const LinearWeights& layer, NormKind kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(residual))
    return cpu::add_norm(*kernels, residual, delta, layer, kind);
  if (const auto* gpu = norm_backend(residual, kind)) return cuda::add_norm(*gpu, residual, delta, layer, kind);
  return reference::add_norm(residual, delta, layer, kind);
}

at::Tensor activate(const at::Tensor& input, Activation kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(input)) return cpu::activate(*kernels, input, kind);
  if (const auto* gpu = cuda::backend_for(Fused::activation, input.options())) return cuda::activate(*gpu, input, kind);
  return reference::activate(input, kind);
}

at::Tensor gated(const at::Tensor& values, const at::Tensor& gates, GateKind kind) {
  if (const CpuKernels* kernels = cpu::kernels_for(values)) return cpu::gated(*kernels, values, gates, kind);
  return reference::gated(values, gates, kind);
}

at::Tensor mix_experts(const ExpertInput& input) {
  throw_if_interrupted();
  if (input.down.packed_by != nullptr) return cpu::mix_experts(input);
  // A decode step must not wait for the GPU, or it could not be a CUDA graph.
  constexpr Index most_decoded_rows = 512;
  const cuda::Backend* const gpu = cuda::backend_of(input.input.device());
  const bool would_wait = gpu != nullptr && !gpu->groups_products(input.input.options());
  const bool may_decode = !c10::GradMode::is_enabled() && input.input.size(0) <= most_decoded_rows;
  return would_wait && may_decode ? reference::mix_every_expert(input) : reference::mix_experts(input);
}

at::Tensor zeros_like_rows(const at::Tensor& rows) {
  if (cpu::kernels_for(rows) == nullptr) return at::zeros_like(rows);
  at::Tensor zeros = new_matrix_like(rows);
  std::fill_n(floats(zeros), zeros.numel(), 0.0F);
  return zeros;
}

PackedAttention::PackedAttention(const std::vector<Segment>& segments, const at::TensorOptions& options,
                                 ComputeType type)
    : kernels_(cpu::kernels_for(options, type)) {
  if (kernels_ != nullptr) {
    segments_ = std::make_shared<std::vector<Segment>>(segments);
  } else {
    plan_ = std::make_shared<reference::GatherPlan>(segments, options.device(), ragged_attention_for(options));
  }
}

at::Tensor PackedAttention::operator()(const AttentionInput& input) const {
  if (kernels_ != nullptr) return cpu::packed_attention(*kernels_, with_normalized_heads(*kernels_, input), *segments_);
  const cuda::Backend* const gpu = cuda::backend_for(Fused::heads, input.qkv.options());
  return reference::packed_attention(
      input, gpu != nullptr ? cuda::rotate_heads(*gpu, input) : reference::rotate_heads(input), plan_);
}

KvCache::Form KvCache::choose_form(const std::vector<KvSpec>& layers, Index pages, const at::TensorOptions& options,
                                   ComputeType type) {
  if (const CpuKernels* kernels = cpu::kernels_for(options, type)) return cpu::PagedCache(*kernels, layers);
  const cuda::Backend* const gpu = cuda::backend_for(Fused::paged_attention, options);
  if (gpu != nullptr && cuda::PagedCache::takes(*gpu, layers)) return cuda::PagedCache(*gpu, layers, pages, options);
  return reference::GatheringCache(layers, pages, options, ragged_attention_for(options));
}

KvCache::KvCache(const std::vector<KvSpec>& layers, Index pages, const at::TensorOptions& options, ComputeType type)
    : form_(choose_form(layers, pages, options, type)) {}

void KvCache::prepare(std::span<const CachedSegment> segments) {
  std::visit([&](auto& cache) { cache.prepare(segments); }, form_);
}

void KvCache::prepare_padded(std::span<const CachedSegment> segments, Index rows) {
  std::get<cuda::PagedCache>(form_).prepare_padded(segments, rows);
}

at::Tensor KvCache::attend(Index layer, const AttentionInput& input) {
  if (auto* const on_cpu = std::get_if<cpu::PagedCache>(&form_)) {
    return on_cpu->attend(layer, with_normalized_heads(on_cpu->kernels(), input));
  }
  return std::visit([&](auto& cache) { return cache.attend(layer, input); }, form_);
}

void KvCache::release() {
  std::visit([](auto& cache) { cache.release(); }, form_);
}

PackedDelta::PackedDelta(const std::vector<Segment>& segments, Index conv_taps, const at::TensorOptions& options)
    : kernels_(cpu::kernels_for(options)), tree_(std::make_shared<RunTree>(segments)) {
  if (kernels_ == nullptr) levels_ = std::make_shared<reference::DeltaLevels>(*tree_, conv_taps, options.device());
}

DeltaOutput PackedDelta::operator()(const DeltaInput& input, const DeltaState& before) const {
  return kernels_ != nullptr ? cpu::packed_delta(*kernels_, input, tree_, before)
                             : reference::packed_delta(input, levels_, before);
}

StateCache::Form StateCache::choose_form(const std::vector<DeltaShape>& layers, Index slots,
                                         const at::TensorOptions& options) {
  if (const CpuKernels* kernels = cpu::kernels_for(options)) return cpu::SlotCache(*kernels, layers);
  return reference::StateCache(layers, slots, options.device());
}

StateCache::StateCache(const std::vector<DeltaShape>& layers, Index slots, const at::TensorOptions& options)
    : form_(choose_form(layers, slots, options)) {}

void StateCache::prepare(std::span<const CachedSegment> segments) {
  std::visit([&](auto& cache) { cache.prepare(segments); }, form_);
}

void StateCache::prepare_padded(std::span<const CachedSegment> segments, Index rows) {
  std::get<reference::StateCache>(form_).prepare_padded(segments, rows);
}

void StateCache::set_dry_run(bool dry) {
  std::get<reference::StateCache>(form_).set_dry_run(dry);
}

at::Tensor StateCache::advance(Index layer, const DeltaInput& input) {
  return std::visit([&](auto& cache) { return cache.advance(layer, input); }, form_);
}

void StateCache::release() {
  std::visit([](auto& cache) { cache.release(); }, form_);
}

std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws) {
  if (const CpuKernels* kernels = cpu::kernels_for(logits)) return cpu::draw_tokens(*kernels, logits, draws);
  if (const auto* gpu = cuda::backend_for(Fused::sampler, logits.options()))
    return cuda::draw_tokens(*gpu, logits, draws);
  return reference::draw_tokens(logits, draws);
}

TopLogits top_logits(const at::Tensor& logits, Index count) {
  if (const CpuKernels* kernels = cpu::kernels_for(logits)) return cpu::top_logits(*kernels, logits, count);
  const auto [values, ids] = logits.detach().topk(count, 1);
  return {.values = values.to(at::kFloat), .ids = ids};
}

TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature) {
  if (const CpuKernels* kernels = cpu::kernels_for(logits))
    return cpu::score_tokens(*kernels, logits, targets, temperature);
  if (const auto* gpu = cuda::backend_for(Fused::scores, logits.options()))
    return cuda::score_tokens(*gpu, logits, targets, temperature);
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
