#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <utility>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cuda/cuda_ops.h"

namespace troupe::cuda {
namespace {

at::Tensor dense(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.detach().contiguous() : tensor;
}

/// The trainer rounds its fp32 weight as the generator's was rounded, so that the two agree.
Gain gain_of(const at::Tensor& weight, NormKind kind) {
  return {
      .weight = address_of(weight), .offset = kind.zero_centered ? 1.0F : 0.0F, .eps = static_cast<float>(kind.eps)};
}

at::Tensor partial_sums(const at::Tensor& rows, Index width) {
  return at::empty({ceil_div(rows.size(0), rows_per_partial_sum), width}, rows.options().dtype(at::kFloat));
}

/// Keeps alive what the kernels' `Heads` points to.
struct HeadOperands {
  explicit HeadOperands(const AttentionInput& input)
      : shape(input.shape),
        rows(input.qkv.size(0)),
        qkv(dense(input.qkv)),
        cos_sin(dense(input.rope_cos_sin)),
        interleaved(input.interleaved) {
    if (!input.norm) return;
    kind = input.norm->kind;
    query_weight = input.norm->queries->weight_in(qkv.scalar_type());
    key_weight = input.norm->keys->weight_in(qkv.scalar_type());
  }

  [[nodiscard]] Heads args() const {
    return {.rows = rows,
            .heads = static_cast<int>(shape.heads),
            .kv_heads = static_cast<int>(shape.kv_heads),
            .head_dim = static_cast<int>(shape.head_dim),
            .qkv = address_of(qkv),
            .query_gain = gain_of(query_weight, kind),
            .key_gain = gain_of(key_weight, kind),
            .cos_sin = address_of<float>(cos_sin),
            .rotated_dims = cos_sin.defined() ? static_cast<int>(cos_sin.size(1)) : 0,
            .interleaved = interleaved};
  }

  at::Tensor rotate(const Backend& backend, const at::Tensor& kv, const std::int32_t* slots) const {
    at::Tensor queries = at::empty({rows, shape.heads, shape.head_dim}, qkv.options());
    backend.launchers().heads({.input = args(), .queries = queries.data_ptr(), .kv = kv.data_ptr(), .slots = slots},
                              backend.queue(qkv));
    return queries;
  }

  HeadShape shape;
  Index rows;
  at::Tensor qkv;
  at::Tensor cos_sin;
  bool interleaved;
  NormKind kind;
  at::Tensor query_weight;
  at::Tensor key_weight;
};

/// `gains` are the query and key norms' weights, if there are any.
at::Tensor heads_backward(const Backend& backend, const HeadOperands& operands, const Tensors& gains,
                          const at::Tensor& d_queries, const at::Tensor& d_kv) {
  const HeadShape& shape = operands.shape;
  at::Tensor d_qkv = at::empty({operands.rows, shape.qkv_width()}, d_kv.options());
  const bool gains_train = std::ranges::any_of(gains, &at::Tensor::requires_grad);
  const at::Tensor d_gains = gains_train ? partial_sums(d_qkv, shape.value_column(0)) : at::Tensor();
  Heads input = operands.args();
  if (gains.empty()) input.qkv = d_qkv.data_ptr();  // The kernel finds places in it, and reads none.
  backend.launchers().heads_backward({.input = input,
                                      .d_queries = d_queries.data_ptr(),
                                      .d_kv = d_kv.data_ptr(),
                                      .d_qkv = d_qkv.data_ptr(),
                                      .d_gains = address_of<float>(d_gains)},
                                     backend.queue(d_qkv));
  if (!gains_train) return d_qkv;
  const Tensors sums = d_gains.sum(0).view({-1, shape.head_dim}).split_with_sizes({shape.heads, shape.kv_heads});
  for (std::size_t index = 0; index < gains.size(); ++index) {
    if (gains[index].requires_grad()) gradient_of(gains[index]).add_(sums[index].sum(0));
  }
  return d_qkv;
}

}  // namespace

Normed add_norm(const Backend& backend, const at::Tensor& input, const at::Tensor& delta, const LinearWeights& layer,
                NormKind kind) {
  const at::Tensor first = dense(input);
  const at::Tensor second = dense(delta);
  const at::Tensor weight = layer.weight_in(input.scalar_type());
  const at::Tensor sum = delta.defined() ? at::empty_like(first) : first;
  const at::Tensor normed = at::empty_like(first);
  backend.launchers().norm({.rows = sum.size(0),
                            .width = sum.size(1),
                            .gain = gain_of(weight, kind),
                            .input = first.data_ptr(),
                            .delta = address_of(second),
                            .sum = sum.data_ptr(),
                            .normed = normed.data_ptr()},
                           backend.queue(sum));
  if (!needs_backward({input, layer.weight, delta})) return {.sum = delta.defined() ? sum : input, .normed = normed};

  const auto backward = [&backend, kept = sum.detach(), weight, parameter = layer.weight, kind,
                         adds = delta.defined()](const Tensors& d) {
    at::Tensor d_input = adds ? d[1] : at::Tensor();
    if (d[0].defined()) {
      const at::Tensor d_sum = std::exchange(d_input, at::empty_like(kept));
      const at::Tensor d_gain = parameter.requires_grad() ? partial_sums(kept, kept.size(1)) : at::Tensor();
      backend.launchers().norm_backward({.rows = kept.size(0),
                                         .width = kept.size(1),
                                         .gain = gain_of(weight, kind),
                                         .sum = kept.data_ptr(),
                                         .d_normed = d[0].data_ptr(),
                                         .d_sum = address_of(d_sum),
                                         .d_input = d_input.data_ptr(),
                                         .d_gain = address_of<float>(d_gain)},
                                        backend.queue(kept));
      if (d_gain.defined()) gradient_of(parameter).add_(d_gain.sum(0));
    }
    return adds ? Tensors{d_input, at::Tensor(), d_input} : Tensors{d_input};
  };
  const Tensors linked =
      with_backward({input, layer.weight, delta}, delta.defined() ? Tensors{normed, sum} : Tensors{normed}, backward);
  return {.sum = delta.defined() ? linked[1] : input, .normed = linked[0]};
}

at::Tensor activate(const Backend& backend, const at::Tensor& input, Activation kind) {
  const Index width = input.size(1) / (is_gated(kind) ? 2 : 1);
  const auto run = [&backend, kept = dense(input), width, kind](const at::Tensor& d_output) {
    at::Tensor result = at::empty({kept.size(0), d_output.defined() ? kept.size(1) : width}, kept.options());
    backend.launchers().activation({.rows = kept.size(0),
                                    .width = width,
                                    .kind = kind,
                                    .input = kept.data_ptr(),
                                    .d_output = address_of(d_output),
                                    .result = result.data_ptr()},
                                   backend.queue(kept));
    return result;
  };
  if (!needs_backward({input})) return run({});
  return with_backward({input}, {run({})}, [run](const Tensors& d) { return Tensors{run(d[0])}; })[0];
}

RotatedHeads rotate_heads(const Backend& backend, const AttentionInput& input) {
  HeadOperands operands(input);
  const at::Tensor kv =
      at::empty({operands.rows, 2, input.shape.kv_heads, input.shape.head_dim}, operands.qkv.options());
  const at::Tensor queries = operands.rotate(backend, kv, nullptr);
  const Tensors gains = input.norm ? Tensors{input.norm->queries->weight, input.norm->keys->weight} : Tensors{};
  Tensors inputs{input.qkv};
  inputs.insert(inputs.end(), gains.begin(), gains.end());
  if (!needs_backward(inputs)) return {.queries = queries, .kv = kv};
  if (!input.norm) operands.qkv.reset();
  const Tensors linked = with_backward(inputs, {queries, kv}, [&backend, operands, gains](const Tensors& d) {
    return Tensors{heads_backward(backend, operands, gains, d[0], d[1])};
  });
  return {.queries = linked[0], .kv = linked[1]};
}

at::Tensor rotate_into_cache(const Backend& backend, const AttentionInput& input, const at::Tensor& cache,
                             const std::int32_t* slots) {
  return HeadOperands(input).rotate(backend, cache, slots);
}

}  // namespace troupe::cuda
