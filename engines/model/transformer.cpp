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
  Index index;
  Attend attend;
  at::Tensor turns;
  at::Tensor kept_rows;  ///< In the last layer, other rows matter only as keys and values.

  struct Branch {
    at::Tensor residual;
    at::Tensor projected;
  };

  /// Adds `delta` to the residual stream, normalises it, and projects it into the next branch.
  [[nodiscard]] Branch enter(const at::Tensor& residual, const at::Tensor& delta, ModuleId norm,
                             ModuleId projection) const {
    const Affine& scales = weights.module(norm);
    const NormKind kind = norm_kind(layout.architecture);
    const Normed added = add_norm(residual, delta, scales, kind);
    const auto again = [sum = added.sum, &scales, kind] { return normalize(sum, scales, kind); };
    return {.residual = added.sum, .projected = linear(added.normed, weights.module(projection), for_backward(again))};
  }

  /// Projects a branch back to the width of the residual stream.
  [[nodiscard]] at::Tensor leave(const at::Tensor& inner, ModuleId projection, std::optional<ModuleId> norm,
                                 std::function<at::Tensor()> remake_inner = nullptr) const {
    const at::Tensor delta = linear(inner, weights.module(projection), std::move(remake_inner));
    return norm ? normalize(delta, weights.module(*norm), norm_kind(layout.architecture)) : delta;
  }

  [[nodiscard]] at::Tensor attention(at::Tensor qkv, const LayerModules& modules) const {
    const Architecture& model = layout.architecture;
    if (modules.query_norm) {
      qkv = normalize_heads(qkv, model.attention, weights.module(*modules.query_norm),
                            weights.module(*modules.key_norm), norm_kind(model));
    }
    return attend(index, {.shape = model.attention,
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
    const auto keep = [&](const at::Tensor& rows) {
      return kept_rows.defined() ? rows.index_select(0, kept_rows) : rows;
    };

    const Branch entry = enter(residual, delta, modules.attention_norm, modules.qkv);
    const at::Tensor attended =
        leave(keep(attention(entry.projected, modules)), modules.attention_out, modules.attention_out_norm);
    const Branch middle = enter(keep(entry.residual), attended, modules.mlp_norm, modules.mlp_in);
    const auto activated = [input = middle.projected, kind = layout.architecture.activation] {
      return activate(input, kind);
    };
    return {middle.residual, leave(activated(), modules.mlp_out, modules.mlp_out_norm, for_backward(activated))};
  }
};

}  // namespace

Transformer::Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations)
    : layout_(std::move(layout)), options_(tensor_options(placement)), recompute_activations_(recompute_activations) {}

at::Tensor Transformer::rotary_turns(const std::vector<std::int64_t>& positions) const {
  const Rotary& rotary = layout_->architecture.rotary;
  if (rotary.frequencies.empty()) return {};
  const at::Tensor turns = new_matrix(std::ssize(positions), 2 * std::ssize(rotary.frequencies));
  float* turn = floats(turns);
  for (const std::int64_t position : positions) {
    const auto at = static_cast<float>(position);
    for (const float frequency : rotary.frequencies) *turn++ = std::cos(at * frequency) * rotary.magnitude;
    for (const float frequency : rotary.frequencies) *turn++ = std::sin(at * frequency) * rotary.magnitude;
  }
  return turns.to(options_);
}

at::Tensor Transformer::hidden_states(const WeightProvider& weights, const PackedTokens& tokens,
                                      const Attend& attend) const {
  const ModelLayout& layout = *layout_;
  at::Tensor residual = embed(tokens.ids, weights.module(layout.tokens));
  at::Tensor delta =
      layout.positions ? embed(tokens.positions, weights.module(*layout.positions)) : zero_delta(residual);
  const bool keeps_all = std::ranges::equal(tokens.output_rows, std::views::iota(Index{0}, tokens.rows()));
  Layer layer{.layout = layout, .weights = weights, .attend = attend, .turns = rotary_turns(tokens.positions)};
  for (; layer.index < layout.architecture.layers; ++layer.index) {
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
  return add_norm(residual, delta, weights.module(layout.final_norm), norm_kind(layout.architecture)).normed;
}

at::Tensor Transformer::head(const WeightProvider& weights, const at::Tensor& hidden) const {
  return linear(hidden, weights.module(layout_->head));
}

}  // namespace troupe
