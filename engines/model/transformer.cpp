#include "engines/model/transformer.h"

#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <tuple>
#include <utility>

#include "engines/model/tensor_parallel.h"
#include "engines/ops/backward.h"
#include "engines/ops/recycler.h"
#include "engines/ops/rowwise.h"
#include "engines/ops/twins.h"

namespace troupe {
namespace {

NormKind norm_kind(const Architecture& model) {
  return {.eps = model.norm_eps, .centered = model.layer_norm};
}

/// Only a backward pass makes an input again, and wrapping the way to do so allocates.
template <class Remake>
std::function<at::Tensor()> for_backward(const Remake& remake) {
  return c10::GradMode::is_enabled() ? std::function<at::Tensor()>(remake) : nullptr;
}

at::Tensor zero_delta(const at::Tensor& residual) {
  if (cpu_kernels_for(residual) == nullptr) return at::zeros_like(residual);
  at::Tensor zeros = new_matrix_like(residual);
  std::fill_n(floats(zeros), zeros.numel(), 0.0F);
  return zeros;
}

/// Maps the residual stream and the last branch's output, not yet added to it, to the next such pair.
struct Layer {
  const ModelLayout& layout;
  const WeightProvider& weights;
  const TensorParallel& tp;
  HeadShape heads;
  Index rows;
  Index index;
  Attend attend;
  at::Tensor rope_cos_sin;
  at::Tensor kept_rows;  ///< In the last layer, other rows matter only as keys and values.

  struct Branch {
    at::Tensor residual;
    at::Tensor projected;
  };

  /// Adds `delta` to the residual stream, normalises it, and projects it into the next branch.
  [[nodiscard]] Branch enter(const at::Tensor& residual, const at::Tensor& delta, Index count, ModuleId norm,
                             ModuleId projection) const {
    const LinearWeights& scales = weights.module(norm);
    const NormKind kind = norm_kind(layout.architecture);
    const Normed added = add_norm(residual, delta, scales, kind);
    const auto again = [sum = added.sum, &scales, kind, &ranks = tp, count] {
      return ranks.gather_rows(normalize(sum, scales, kind), count);
    };
    return {.residual = added.sum,
            .projected = linear(tp.gather_rows(added.normed, count), weights.module(projection), for_backward(again))};
  }

  /// Projects a branch back to the width of the residual stream.
  [[nodiscard]] at::Tensor leave(const at::Tensor& inner, ModuleId projection, std::optional<ModuleId> norm,
                                 std::function<at::Tensor()> remake_inner = nullptr) const {
    LinearWeights module = weights.module(projection);
    if (tp.place().rank > 0) module.bias.reset();  // The team's sum must have it once.
    const at::Tensor delta = tp.scatter_sum(linear(inner, module, std::move(remake_inner)));
    return norm ? normalize(delta, weights.module(*norm), norm_kind(layout.architecture)) : delta;
  }

  [[nodiscard]] at::Tensor attention(at::Tensor qkv, const LayerModules& modules) const {
    const Architecture& model = layout.architecture;
    if (modules.query_norm) {
      qkv = normalize_heads(qkv, heads, weights.module(*modules.query_norm), weights.module(*modules.key_norm),
                            norm_kind(model));
    }
    return attend(index, {.shape = heads,
                          .qkv = std::move(qkv),
                          .rope_cos_sin = rope_cos_sin,
                          .interleaved = model.rope.interleaved,
                          .window = model.window(index)});
  }

  Tensors operator()(const Tensors& stream) const {
    auto [residual, delta] = next(stream[0], stream[1]);
    return {std::move(residual), std::move(delta)};
  }

  [[nodiscard]] std::pair<at::Tensor, at::Tensor> next(const at::Tensor& residual, const at::Tensor& delta) const {
    const LayerModules& modules = layout.layers[index];
    Branch entry = enter(residual, delta, rows, modules.attention_norm, modules.qkv);
    at::Tensor inner = attention(entry.projected, modules);
    if (kept_rows.defined()) {
      inner = inner.index_select(0, kept_rows);
      entry.residual = tp.own_rows(tp.gather_rows(entry.residual, rows).index_select(0, kept_rows));
    }
    const Index count = inner.size(0);
    const at::Tensor attended = leave(std::exchange(inner, {}), modules.attention_out, modules.attention_out_norm);
    const Branch middle = enter(entry.residual, attended, count, modules.mlp_norm, modules.mlp_in);
    const auto activated = [input = middle.projected, kind = layout.architecture.activation] {
      return activate(input, kind);
    };
    return {middle.residual, leave(activated(), modules.mlp_out, modules.mlp_out_norm, for_backward(activated))};
  }
};

}  // namespace

Transformer::Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations,
                         TensorParallel tp)
    : layout_(std::move(layout)),
      options_(tensor_options(placement)),
      recompute_activations_(recompute_activations),
      tp_(std::move(tp)),
      own_heads_(tp_shard_of(layout_->architecture, tp_.place()).attention) {}

at::Tensor Transformer::embed_tokens(const std::vector<std::int64_t>& ids, const LinearWeights& table) const {
  const at::ScalarType type = options_.dtype().toScalarType();
  if (tp_.is_alone()) return embed(ids, table, type);
  const Span own = tp_.place().part_of(layout_->architecture.vocabulary);
  std::vector<std::int64_t> rows;
  std::vector<float> is_own;
  for (const std::int64_t id : ids) {
    rows.push_back(std::clamp<Index>(id - own.first, 0, own.count - 1));
    is_own.push_back(rows.back() == id - own.first ? 1 : 0);
  }
  return tp_.scatter_sum(embed(rows, table, type).mul(to_tensor(is_own, options_.device()).to(type).unsqueeze(1)));
}

at::Tensor Transformer::rope_cos_sin(const std::vector<std::int64_t>& positions) const {
  const Rope& rope = layout_->architecture.rope;
  if (rope.frequencies.empty()) return {};
  at::Tensor rope_cos_sin = new_matrix(std::ssize(positions), 2 * std::ssize(rope.frequencies));
  float* cos_sin = floats(rope_cos_sin);
  for (const std::int64_t position : positions) {
    const auto at = static_cast<float>(position);
    for (const float frequency : rope.frequencies) *cos_sin++ = std::cos(at * frequency) * rope.magnitude;
    for (const float frequency : rope.frequencies) *cos_sin++ = std::sin(at * frequency) * rope.magnitude;
  }
  if (options_.device().is_cpu()) return rope_cos_sin;
  return to_tensor(std::span<const float>(floats(rope_cos_sin), cos_sin), options_.device()).view(rope_cos_sin.sizes());
}

at::Tensor Transformer::hidden_states(const WeightProvider& weights, const PackedTokens& tokens, const Attend& attend,
                                      const BeforeLayer& before_layer) const {
  const ModelLayout& layout = *layout_;
  at::Tensor residual = embed_tokens(tokens.ids, weights.module(layout.tokens));
  at::Tensor delta =
      layout.positions
          ? tp_.own_rows(embed(tokens.positions, weights.module(*layout.positions), residual.scalar_type()))
          : zero_delta(residual);
  const bool keeps_all = std::ranges::equal(tokens.output_rows, std::views::iota(Index{0}, tokens.rows()));
  Layer layer{.layout = layout,
              .weights = weights,
              .tp = tp_,
              .heads = own_heads_,
              .rows = tokens.rows(),
              .attend = attend,
              .rope_cos_sin = rope_cos_sin(tokens.positions)};
  for (; layer.index < layout.architecture.layers; ++layer.index) {
    if (before_layer) before_layer(layer.index, delta);
    if (layer.index + 1 == layout.architecture.layers && !keeps_all)
      layer.kept_rows = to_tensor(tokens.output_rows, options_.device());
    if (recompute_activations_) {
      const Tensors stream = recomputed({residual, delta}, layer);
      residual = stream[0];
      delta = stream[1];
    } else {
      std::tie(residual, delta) = layer.next(residual, delta);
    }
  }
  if (before_layer) before_layer(layer.index, delta);
  const Normed last = add_norm(residual, delta, weights.module(layout.final_norm), norm_kind(layout.architecture));
  return tp_.gather_rows(last.normed, std::ssize(tokens.output_rows));
}

at::Tensor Transformer::head(const WeightProvider& weights, const at::Tensor& hidden) const {
  if (layout_->head_kind == Head::policy) return linear(hidden, weights.module(layout_->head));
  const at::Tensor values = linear(hidden.to(at::kFloat), weights.module(layout_->head));
  // Every rank computes the same values, and the team's sum must have their gradient once.
  return tp_.place().rank == 0 ? values : values.detach();
}

at::Tensor Transformer::logits(const WeightProvider& weights, const at::Tensor& hidden) const {
  return tp_.gather_columns(head(weights, hidden), layout_->architecture.vocabulary);
}

}  // namespace troupe
