#include "engines/model/transformer.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "engines/kernels/backward.h"
#include "engines/kernels/rowwise.h"
#include "engines/kernels/twins.h"

namespace troupe {
namespace {

NormKind norm_kind(const Architecture& model) {
  return {.eps = model.norm_eps, .centered = model.layer_norm};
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
    return {.residual = added.sum, .projected = linear(added.normed, weights.module(projection), again)};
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
    const LayerModules& modules = layout.layers[index];
    const auto keep = [&](const at::Tensor& rows) {
      return kept_rows.defined() ? rows.index_select(0, kept_rows) : rows;
    };

    const Branch entry = enter(stream[0], stream[1], modules.attention_norm, modules.qkv);
    const at::Tensor attended =
        leave(keep(attention(entry.projected, modules)), modules.attention_out, modules.attention_out_norm);
    const Branch middle = enter(keep(entry.residual), attended, modules.mlp_norm, modules.mlp_in);
    const auto activated = [input = middle.projected, kind = layout.architecture.activation] {
      return activate(input, kind);
    };
    return {middle.residual, leave(activated(), modules.mlp_out, modules.mlp_out_norm, activated)};
  }
};

}  // namespace

Transformer::Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations)
    : layout_(std::move(layout)), options_(tensor_options(placement)), recompute_activations_(recompute_activations) {}

at::Tensor Transformer::rotary_turns(const std::vector<std::int64_t>& positions) const {
  const Rotary& rotary = layout_->architecture.rotary;
  if (rotary.frequencies.empty()) return {};
  std::vector<float> turns;
  turns.reserve(positions.size() * 2 * rotary.frequencies.size());
  for (const std::int64_t position : positions) {
    const auto at = static_cast<float>(position);
    for (const float frequency : rotary.frequencies) turns.push_back(std::cos(at * frequency) * rotary.magnitude);
    for (const float frequency : rotary.frequencies) turns.push_back(std::sin(at * frequency) * rotary.magnitude);
  }
  return to_tensor(turns, options_.device()).view({std::ssize(positions), -1}).to(options_);
}

at::Tensor Transformer::hidden_states(const WeightProvider& weights, const PackedTokens& tokens,
                                      const Attend& attend) const {
  const ModelLayout& layout = *layout_;
  const at::Tensor embedded = embed(tokens.ids, weights.module(layout.tokens));
  Tensors stream{embedded, layout.positions ? embed(tokens.positions, weights.module(*layout.positions))
                                            : at::zeros_like(embedded)};
  Layer layer{.layout = layout, .weights = weights, .attend = attend, .turns = rotary_turns(tokens.positions)};
  for (; layer.index < layout.architecture.layers; ++layer.index) {
    if (layer.index + 1 == layout.architecture.layers)
      layer.kept_rows = to_tensor(tokens.output_rows, options_.device());
    stream = recompute_activations_ ? recomputed(stream, layer) : layer(stream);
  }
  return add_norm(stream[0], stream[1], weights.module(layout.final_norm), norm_kind(layout.architecture)).normed;
}

at::Tensor Transformer::head(const WeightProvider& weights, const at::Tensor& hidden) const {
  return linear(hidden, weights.module(layout_->head));
}

}  // namespace troupe
