#include "engines/model/transformer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/linear.h"
#include "engines/ops/rowwise.h"
#include "engines/ops/tensor_options.h"

namespace troupe {
namespace {

void upload(std::span<const std::int64_t> values, at::Device device, at::Tensor& tensor) {
  const bool reusable =
      device.is_cpu() && tensor.defined() && tensor.use_count() == 1 && tensor.numel() == std::ssize(values);
  if (reusable) {
    std::ranges::copy(values, tensor.data_ptr<std::int64_t>());
  } else {
    tensor = to_tensor(values, device);
  }
}

Normed add_only(const at::Tensor& residual, const at::Tensor& delta) {
  const at::Tensor sum = residual.add(delta);
  return {.sum = sum, .normed = sum};
}

at::Tensor given_experts(const PackedTokens& tokens, RoutingShape shape, at::Device device) {
  if (tokens.experts.empty()) return {};
  std::vector<std::int32_t> experts(tokens.rows() * shape.width(), -1);
  std::ranges::transform(tokens.experts, experts.begin(),
                         [](std::uint16_t expert) { return expert == Routing::none ? -1 : expert; });
  return to_tensor(experts, device).view({-1, shape.layers, shape.experts_per_token});
}

}  // namespace

Transformer::Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations,
                         TensorParallel tp)
    : layout_(std::move(layout)),
      options_(tensor_options(placement)),
      compute_type_(placement.dtype),
      recompute_activations_(recompute_activations),
      tp_(std::move(tp)),
      own_(tp_shard_of(layout_->architecture, tp_.place())) {}

at::Tensor Transformer::hidden_states(const WeightProvider& weights, const DeviceBatch& batch, const Mixers& mixers,
                                      const BeforeLayer& before_layer) const {
  Stream stream = embed_tokens(weights, batch);
  const Index layers = std::ssize(own_.layers);
  for (Index layer = 0; layer < layers; ++layer) {
    if (before_layer) before_layer(layer, stream.delta);
    if (!recompute_activations_) {
      stream = run_layer(layer, stream, weights, batch, mixers);
      continue;
    }
    const Tensors next =
        recomputed({stream.residual, stream.delta}, [this, layer, &weights, batch, mixers](const Tensors& input) {
          Stream output = run_layer(layer, {input[0], input[1]}, weights, batch, mixers);
          return Tensors{std::move(output.residual), std::move(output.delta)};
        });
    stream = {next[0], next[1]};
  }
  if (before_layer) before_layer(layers, stream.delta);
  const Normed last = add_norm(stream.residual, stream.delta, weights.module(layout_->final_norm), own_.norm);
  return tp_.gather_rows(last.normed, batch.outputs);
}

Transformer::Stream Transformer::run_layer(Index layer, const Stream& stream, const WeightProvider& weights,
                                           const DeviceBatch& batch, const Mixers& mixers) const {
  const auto run = [&](const Block& block, const SublayerModules& ids, const Stream& input,
                       const at::Tensor& input_rows, const at::Tensor& output_rows) {
    const Index rows = input_rows.defined() ? batch.outputs : batch.rows;
    const BlockPass pass{.provider = weights,
                         .modules = ids,
                         .tp = tp_,
                         .batch = batch,
                         .mixers = mixers,
                         .layer = layer,
                         .norm = own_.norm,
                         .input = ids.norm ? add_norm(input.residual, input.delta, weights.module(*ids.norm), own_.norm)
                                           : add_only(input.residual, input.delta),
                         .rows = rows,
                         .input_rows = input_rows,
                         .output_rows = output_rows};
    Stream output{.residual = pass.input.sum, .delta = block.forward(pass)};
    if (ids.output_norm) output.delta = normalize(output.delta, weights.module(*ids.output_norm), own_.norm);
    if (own_.branch_scale != 1) output.delta = output.delta.mul(own_.branch_scale);
    if (output_rows.defined())
      output.residual = tp_.own_rows(tp_.gather_rows(output.residual, rows).index_select(0, output_rows));
    return output;
  };
  const Layer& blocks = own_.layers[layer];
  const LayerModules& modules = layout_->layers[layer];
  // In the last layer, rows that are not outputs matter only as keys and values.
  const at::Tensor wanted = layer + 1 == std::ssize(own_.layers) ? batch.output_rows : at::Tensor();
  const Stream mixed = run(*blocks.mixer.block, modules.mixer, stream, {}, wanted);
  return run(*blocks.feed_forward.block, modules.feed_forward, mixed, wanted, {});
}

Transformer::Stream Transformer::embed_tokens(const WeightProvider& weights, const DeviceBatch& batch) const {
  const at::ScalarType type = options_.dtype().toScalarType();
  at::Tensor tokens = embed(batch.ids, weights.module(layout_->tokens), type);
  if (own_.embedding_scale != 1) tokens = tokens.mul(own_.embedding_scale);
  if (!tp_.is_alone()) tokens = tp_.scatter_sum(tokens.mul(batch.is_own_id));
  if (!layout_->positions) return {tokens, zeros_like_rows(tokens)};
  return {tokens, tp_.own_rows(embed(batch.positions, weights.module(*layout_->positions), type))};
}

at::Tensor Transformer::head(const WeightProvider& weights, const at::Tensor& hidden) const {
  if (layout_->head_kind == Head::policy) {
    return linear(own_.logit_scale == 1 ? hidden : hidden.mul(own_.logit_scale), weights.module(layout_->head));
  }
  const at::Tensor values = linear(hidden.to(at::kFloat), weights.module(layout_->head));
  // Every rank computes the same values, so only rank 0's get a gradient, or the sum over the ranks would repeat it.
  return tp_.place().rank == 0 ? values : values.detach();
}

at::Tensor Transformer::logits(const WeightProvider& weights, const at::Tensor& hidden) const {
  return tp_.gather_columns(head(weights, hidden), layout_->architecture.vocabulary);
}

void Transformer::prepare(const PackedTokens& tokens, DeviceBatch& batch) const {
  batch.device = options_.device();
  batch.rows = tokens.rows();
  batch.outputs = std::ssize(tokens.output_rows);
  if (tp_.is_alone()) {
    upload(tokens.ids, batch.device, batch.ids);
  } else {
    const Span own = tp_.place().part_of(layout_->architecture.vocabulary);
    std::vector<std::int64_t> rows;
    std::vector<float> is_own;
    for (const std::int64_t id : tokens.ids) {
      rows.push_back(std::clamp<Index>(id - own.first, 0, own.count - 1));
      is_own.push_back(rows.back() == id - own.first ? 1 : 0);
    }
    upload(rows, batch.device, batch.ids);
    batch.is_own_id = to_tensor(is_own, batch.device).to(options_.dtype()).unsqueeze(1);
  }
  if (layout_->positions) upload(tokens.positions, batch.device, batch.positions);
  if (std::ranges::equal(tokens.output_rows, std::views::iota(Index{0}, tokens.rows()))) {
    batch.output_rows.reset();
  } else {
    upload(tokens.output_rows, batch.device, batch.output_rows);
  }
  batch.router = {.given = given_experts(tokens, own_.routing, batch.device)};
  batch.rope_cos_sin.clear();
  batch.query_scales.reset();
  for (const Layer& layer : own_.layers) {
    layer.mixer.block->prepare(tokens.positions, batch);
    layer.feed_forward.block->prepare(tokens.positions, batch);
  }
}

DeviceBatch Transformer::prepare(const PackedTokens& tokens) const {
  DeviceBatch batch;
  prepare(tokens, batch);
  return batch;
}

}  // namespace troupe
