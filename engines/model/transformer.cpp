#include "engines/model/transformer.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/pow.h>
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
    const auto again = [sum = added.sum, &scales, kind] {
      return add_norm(sum, at::zeros_like(sum), scales, kind).normed;
    };
    return {.residual = added.sum, .projected = linear(added.normed, weights.module(projection), again)};
  }

  Tensors operator()(const Tensors& stream) const {
    const Architecture& model = layout.architecture;
    const LayerModules& modules = layout.layers[index];
    const auto keep = [&](const at::Tensor& rows) {
      return kept_rows.defined() ? rows.index_select(0, kept_rows) : rows;
    };

    const Branch entry = enter(stream[0], stream[1], modules.attention_norm, modules.qkv);
    const at::Tensor attended = attend(index, {.shape = model.attention, .qkv = entry.projected, .turns = turns});
    const Branch middle = enter(keep(entry.residual), linear(keep(attended), weights.module(modules.attention_out)),
                                modules.mlp_norm, modules.mlp_in);
    const auto activated = [input = middle.projected, kind = model.activation] { return activate(input, kind); };
    return {middle.residual, linear(activated(), weights.module(modules.mlp_out), activated)};
  }
};

/// Rounded as in transformers: at long positions, one unit in the last place of a frequency shows in the logits.
std::vector<float> rotary_frequencies(const Architecture& model) {
  if (model.rope_theta == 0) return {};
  const Index dim = model.attention.head_dim;
  const at::Tensor exponents = at::arange(0, dim, 2, at::device(at::kCPU).dtype(at::kFloat)).div(dim);
  const at::Tensor frequencies = at::pow(model.rope_theta, exponents).reciprocal();
  return {floats(frequencies), floats(frequencies) + frequencies.numel()};
}

}  // namespace

Transformer::Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations)
    : layout_(std::move(layout)),
      options_(tensor_options(placement)),
      recompute_activations_(recompute_activations),
      frequencies_(rotary_frequencies(layout_->architecture)) {}

at::Tensor Transformer::rotary_turns(const std::vector<std::int64_t>& positions) const {
  if (frequencies_.empty()) return {};
  std::vector<float> turns;
  turns.reserve(positions.size() * 2 * frequencies_.size());
  for (const std::int64_t position : positions) {
    for (const float frequency : frequencies_) turns.push_back(std::cos(static_cast<float>(position) * frequency));
    for (const float frequency : frequencies_) turns.push_back(std::sin(static_cast<float>(position) * frequency));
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
