#include "engines/training/shared_prefix.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include "engines/ops/attention.h"
#include "engines/ops/common/autograd.h"

namespace troupe {

SharedPrefix::SharedPrefix(std::span<const Token> tokens, const at::TensorOptions& options, const Forward& forward)
    : options_(options) {
  PackedTokens packed{.output_rows = {0}};  // No one reads this output, but the backward pass needs a place to start.
  packed.append(tokens, 0);
  const PackedAttention attend({{.rows = packed.rows()}}, options);
  hidden_ =
      forward(packed, [this, attend, records = c10::GradMode::is_enabled()](Index layer, const AttentionInput& input) {
        // Activation recomputation calls this a second time for each layer.
        if (layer == std::ssize(layers_)) {
          layers_.push_back({.qkv = input.qkv.detach().requires_grad_(records), .rope_cos_sin = input.rope_cos_sin});
          // Autograd would otherwise adopt a view of a whole micro-batch's gradient.
          if (records) gradient_of(layers_.back().qkv);
        }
        if (input.qkv.requires_grad()) {
          input.qkv.register_hook([this, layer](const at::Tensor& own) {
            return own.add(layers_[layer].qkv.grad()).to(own.scalar_type());
          });
        }
        return attend(input);
      });
}

Attend SharedPrefix::before(const std::vector<Segment>& segments) const {
  return [this, attend = PackedAttention(segments, options_)](Index layer, const AttentionInput& input) {
    const AttentionInput& prefix = layers_[layer];
    AttentionInput joined = input;
    joined.qkv = at::cat({prefix.qkv, input.qkv});
    if (input.rope_cos_sin.defined()) joined.rope_cos_sin = at::cat({prefix.rope_cos_sin, input.rope_cos_sin});
    return attend(joined);
  };
}

void SharedPrefix::backward() {
  run_backward({hidden_}, {at::zeros_like(hidden_)});
}

}  // namespace troupe
