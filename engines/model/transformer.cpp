#include "engines/model/transformer.h"

#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <tuple>
#include <utility>

#include "engines/kernels/backward.h"
#include "engines/kernels/recycler.h"
#include "engines/kernels/rowwise.h"
#include "engines/kernels/twins.h"
#include "engines/model/tensor_parallel.h"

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
  if (routines_for(residual) == nullptr) return at::zeros_like(residual);
  at::Tensor zeros = new_matrix_like(residual);
  std::fill_n(floats(zeros), zeros.numel(), 0.0F);
  return zeros;
}

/// Maps the residual stream and the last branch's output, not yet added to it, to the next such pair.
struct Layer {
  const ModelLayout& layout;
  const WeightProvider& weights;
  const TensorRanks& team;
  HeadShape heads;
  Index rows;
  Index index;
  Attend attend;
  at::Tensor turns;
  at::Tensor kept_rows;  ///< In the last layer, other rows matter only as keys and values.

  struct Branch {
    at::Tensor residual;
    at::Tensor projected;
  };

  /// Adds `delta` to the residual stream, normalises it, and projects it into the next branch.
  [[nodiscard]] Branch enter(const at::Tensor& residual, const at::Tensor& delta, Index count, ModuleId norm,
                             ModuleId projection) const {
    const Affine& scales = weights.module(norm);
    const NormKind kind = norm_kind(layout.architecture);
    const Normed added = add_norm(residual, delta, scales, kind);
    const auto again = [sum = added.sum, &scales, kind, &ranks = team, count] {
      return ranks.gather_rows(normalize(sum, scales, kind), count);
    };
    return {
        .residual = added.sum,
        .projected = linear(team.gather_rows(added.normed, count), weights.module(projection), for_backward(again))};
  }

  /// Projects a branch back to the width of the residual stream.
  [[nodiscard]] at::Tensor leave(const at::Tensor& inner, ModuleId projection, std::optional<ModuleId> norm,
                                 std::function<at::Tensor()> remake_inner = nullptr) const {
    Affine module = weights.module(projection);
    if (team.place().rank > 0) module.bias.reset();  // The team's sum must have it once.
    const at::Tensor delta = team.scatter_sum(linear(inner, module, std::move(remake_inner)));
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
                          .turns = turns,
                          .turns_neighbours = model.rotary.turns_neighbours,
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
      entry.residual = team.own_rows(team.gather_rows(entry.residual, rows).index_select(0, kept_rows));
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
                         TensorRanks team)
    : layout_(std::move(layout)),
      options_(tensor_options(placement)),
      recompute_activations_(recompute_activations),
      team_(std::move(team)),
      own_heads_(team_member_of(layout_->architecture, team_.place()).attention) {}

at::Tensor Transformer::embed_tokens(const std::vector<std::int64_t>& ids, const Affine& table) const {
  const at::ScalarType type = options_.dtype().toScalarType();
  if (team_.is_alone()) return embed(ids, table, type);
  const Span own = team_.place().part_of(layout_->architecture.vocabulary);
  std::vector<std::int64_t> rows;
  std::vector<float> is_own;
  for (const std::int64_t id : ids) {
    rows.push_back(std::clamp<Index>(id - own.first, 0, own.count - 1));
    is_own.push_back(rows.back() == id - own.first ? 1 : 0);
  }
  return team_.scatter_sum(embed(rows, table, type).mul(to_tensor(is_own, options_.device()).to(type).unsqueeze(1)));
}

at::Tensor Transformer::rotary_turns(const std::vector<std::int64_t>& positions) const {
  const Rotary& rotary = layout_->architecture.rotary;
  if (rotary.frequencies.empty()) return {};
  at::Tensor turns = new_matrix(std::ssize(positions), 2 * std::ssize(rotary.frequencies));
  float* turn = floats(turns);
  for (const std::int64_t position : positions) {
    const auto at = static_cast<float>(position);
    for (const float frequency : rotary.frequencies) *turn++ = std::cos(at * frequency) * rotary.magnitude;
    for (const float frequency : rotary.frequencies) *turn++ = std::sin(at * frequency) * rotary.magnitude;
  }
  if (options_.device().is_cpu()) return turns;
  return to_tensor(std::span<const float>(floats(turns), turn), options_.device()).view(turns.sizes());
}

at::Tensor Transformer::hidden_states(const WeightProvider& weights, const PackedTokens& tokens, const Attend& attend,
                                      const BeforeLayer& before_layer) const {
  const ModelLayout& layout = *layout_;
  at::Tensor residual = embed_tokens(tokens.ids, weights.module(layout.tokens));
  at::Tensor delta =
      layout.positions
          ? team_.own_rows(embed(tokens.positions, weights.module(*layout.positions), residual.scalar_type()))
          : zero_delta(residual);
  const bool keeps_all = std::ranges::equal(tokens.output_rows, std::views::iota(Index{0}, tokens.rows()));
  Layer layer{.layout = layout,
              .weights = weights,
              .team = team_,
              .heads = own_heads_,
              .rows = tokens.rows(),
              .attend = attend,
              .turns = rotary_turns(tokens.positions)};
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
  return team_.gather_rows(last.normed, std::ssize(tokens.output_rows));
}

at::Tensor Transformer::head(const WeightProvider& weights, const at::Tensor& hidden) const {
  if (layout_->head_kind == Head::policy) return linear(hidden, weights.module(layout_->head));
  const at::Tensor values = linear(hidden.to(at::kFloat), weights.module(layout_->head));
  // Every rank computes the same values, and the team's sum must have their gradient once.
  return team_.place().rank == 0 ? values : values.detach();
}

at::Tensor Transformer::logits(const WeightProvider& weights, const at::Tensor& hidden) const {
  return team_.gather_columns(head(weights, hidden), layout_->architecture.vocabulary);
}

}  // namespace troupe
