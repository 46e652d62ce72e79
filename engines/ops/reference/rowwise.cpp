#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {

at::Tensor normalize(const at::Tensor& input, const LinearWeights& layer, NormKind kind) {
  const Index width = input.size(-1);
  if (kind.zero_centered) {  // In bf16, 1 + weight would lose the digits of a small weight.
    const at::Tensor gain = layer.weight.to(at::kFloat).add(1);
    return at::rms_norm(input.to(at::kFloat), {width}, gain, kind.eps).to(input.scalar_type());
  }
  const at::Tensor weight = layer.weight.to(input.scalar_type());
  return kind.layer_norm ? at::layer_norm(input, {width}, weight, layer.bias.to(input.scalar_type()), kind.eps)
                         : at::rms_norm(input, {width}, weight, kind.eps);
}

at::Tensor normalize_heads(const at::Tensor& qkv, HeadShape shape, const LinearWeights& queries,
                           const LinearWeights& keys, NormKind kind) {
  const Tensors parts =
      qkv.unflatten(1, {-1, shape.head_dim}).split_with_sizes({shape.heads, shape.kv_heads, shape.kv_heads}, 1);
  return at::cat({normalize(parts[0], queries, kind), normalize(parts[1], keys, kind), parts[2]}, 1).flatten(1);
}

Normed add_norm(const at::Tensor& residual, const at::Tensor& delta, const LinearWeights& layer, NormKind kind) {
  const at::Tensor sum = residual.add(delta);
  return {.sum = sum, .normed = normalize(sum, layer, kind)};
}

at::Tensor activate(const at::Tensor& input, Activation kind) {
  if (kind == Activation::gelu_tanh) return at::gelu(input, "tanh");
  const Tensors halves = input.chunk(2, 1);
  return (kind == Activation::geglu_tanh ? at::gelu(halves[0], "tanh") : at::silu(halves[0])).mul(halves[1]);
}

at::Tensor gated(const at::Tensor& values, const at::Tensor& gates, GateKind kind) {
  return values.mul(kind == GateKind::silu ? at::silu(gates) : gates.sigmoid());
}

}  // namespace troupe::reference
