#include "engines/training/shared_prefix.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include "engines/model/packed_mixers.h"
#include "engines/ops/common/autograd.h"

namespace troupe {

SharedPrefix::SharedPrefix(std::span<const Token> tokens, const Routing& routing, const Transformer& transformer,
                           const Forward& forward)
    : transformer_(transformer) {
  PackedTokens packed{.output_rows = {0}};  // No one reads this output, but the backward pass needs a place to start.
  packed.append(tokens, 0, routing);
  const PackedMixers own({{.rows = packed.rows()}}, transformer);
  const auto attend = [this, own](Index layer, const AttentionInput& input) {
    keep(layer, input);
    return own.attention(input);
  };
  const auto recur = [this, own](Index layer, const DeltaInput& input) {
    return keep(layer, own.delta.value()(input));
  };
  hidden_ = forward(packed, {.attend = attend, .recur = recur});
}

// Activation recomputation calls these a second time for each layer.
void SharedPrefix::keep(Index layer, const AttentionInput& input) {
  if (!heads_.contains(layer)) {
    heads_[layer] = {.qkv = input.qkv.detach().requires_grad_(records_), .rope_cos_sin = input.rope_cos_sin};
    // Autograd would otherwise adopt a view of a whole micro-batch's gradient.
    if (records_) gradient_of(heads_[layer].qkv);
  }
  if (!input.qkv.requires_grad()) return;
  input.qkv.register_hook(
      [this, layer](const at::Tensor& own) { return own.add(heads_.at(layer).qkv.grad()).to(own.scalar_type()); });
}

at::Tensor SharedPrefix::keep(Index layer, const DeltaOutput& output) {
  const auto [kept, is_new] = states_.try_emplace(layer);
  if (is_new) {
    for (const at::Tensor& part : output.state) kept->second.push_back(part.detach().requires_grad_(records_));
  }
  return with_side_gradients(output.values, output.state, [this, layer] {
    Tensors gradients;
    for (const at::Tensor& part : states_.at(layer)) gradients.push_back(part.grad());
    return gradients;
  });
}

Mixers SharedPrefix::before(const std::vector<Segment>& segments) const {
  const PackedMixers own(segments, transformer_);
  const auto attend = [this, own](Index layer, const AttentionInput& input) {
    const AttentionInput& prefix = heads_.at(layer);
    AttentionInput joined = input;
    joined.qkv = at::cat({prefix.qkv, input.qkv});
    if (input.rope_cos_sin.defined()) joined.rope_cos_sin = at::cat({prefix.rope_cos_sin, input.rope_cos_sin});
    return own.attention(joined);
  };
  const auto recur = [this, own](Index layer, const DeltaInput& input) {
    return own.delta.value()(input, states_.at(layer)).values;
  };
  return {.attend = attend, .recur = recur};
}

void SharedPrefix::backward() {
  run_backward({hidden_}, {at::zeros_like(hidden_)});
}

}  // namespace troupe
