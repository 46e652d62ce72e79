#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/key_rows.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {
namespace {

at::Tensor apply_rope(const at::Tensor& heads, const AttentionInput& input) {
  if (!input.rope_cos_sin.defined()) return heads;
  const Index rotated_dims = input.rope_cos_sin.size(1);
  const auto cos_sin = input.rope_cos_sin.unsqueeze(1).chunk(2, -1);
  const Index pair_axis = input.interleaved ? 3 : 2;
  const auto pair = heads.narrow(2, 0, rotated_dims)
                        .unflatten(2, input.interleaved ? std::vector<Index>{-1, 2} : std::vector<Index>{2, -1})
                        .unbind(pair_axis);
  const at::Tensor front = at::stack({pair[0].mul(cos_sin[0]).sub(pair[1].mul(cos_sin[1])),
                                      pair[1].mul(cos_sin[0]).add(pair[0].mul(cos_sin[1]))},
                                     pair_axis)
                               .flatten(2)
                               .to(heads.scalar_type());
  return rotated_dims == heads.size(2) ? front : at::cat({front, heads.slice(2, rotated_dims)}, 2);
}

at::Tensor masked_attention(const SplitHeads& heads, Index window) {
  const Index queries = heads.queries.size(0);
  const Index keys = heads.keys.size(0);
  at::Tensor visible = at::ones({queries, keys}, heads.queries.options().dtype(at::kBool)).tril(keys - queries);
  if (window > 0) visible = visible.triu(keys - queries + 1 - window);
  const auto batched = [](const at::Tensor& tensor) { return tensor.transpose(0, 1).unsqueeze(0); };
  const at::Tensor out = at::scaled_dot_product_attention(
      batched(heads.queries), batched(heads.keys), batched(heads.values), visible,
      /*dropout_p=*/0.0, /*is_causal=*/false, heads.softmax_scale, /*enable_gqa=*/true);
  return out.squeeze(0).transpose(0, 1);
}

Tensors split(const at::Tensor& rows, const RaggedBatch::Bounds& bounds) {
  std::vector<Index> lengths;
  for (std::size_t end = 1; end < bounds.starts.size(); ++end) {
    lengths.push_back(bounds.starts[end] - bounds.starts[end - 1]);
  }
  return rows.split_with_sizes(lengths);
}

/// As index_select, whose backward pass would sum a shared row's gradients in bf16.
at::Tensor gather_rows(const at::Tensor& source, const at::Tensor& rows) {
  if (!needs_backward({source})) return source.index_select(0, rows);
  const auto backward = [sizes = source.sizes().vec(), rows](const Tensors& d) {
    const at::Tensor sums = at::zeros(sizes, d[0].options().dtype(at::kFloat));
    return Tensors{sums.index_add_(0, rows, d[0].to(at::kFloat)).to(d[0].scalar_type())};
  };
  return with_backward({source}, {source.detach().index_select(0, rows)}, backward)[0];
}

}  // namespace

RotatedHeads rotate_heads(const AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const std::optional<HeadNorm>& norm = input.norm;
  const at::Tensor qkv = norm ? normalize_heads(input.qkv, shape, *norm->queries, *norm->keys, norm->kind) : input.qkv;
  const auto parts =
      qkv.unflatten(1, {-1, shape.head_dim}).split_with_sizes({shape.heads + shape.kv_heads, shape.kv_heads}, 1);
  const auto rotated = apply_rope(parts[0], input).split_with_sizes({shape.heads, shape.kv_heads}, 1);
  return {.queries = rotated[0], .kv = at::stack({rotated[1], parts[1]}, 1)};
}

at::Tensor ragged_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window) {
  if (window >= batch.keys().longest) window = 0;
  const Tensors queries = split(heads.queries, batch.queries());
  const Tensors keys = split(heads.keys, batch.keys());
  const Tensors values = split(heads.values, batch.keys());
  Tensors outputs;
  for (Index index = 0; index < batch.size(); ++index) {
    outputs.push_back(masked_attention({queries[index], keys[index], values[index], heads.softmax_scale}, window));
  }
  return at::cat(outputs);
}

GatherPlan::GatherPlan(const std::vector<Segment>& segments, at::Device device, RaggedAttention kernel)
    : first_row(segments.front().first_row), attend(kernel) {
  const KeyRows seen(segments);
  for (Index index = 0; index < std::ssize(segments); ++index) {
    batch.add(segments[index].rows, std::ssize(seen.of(index)));
  }
  batch.send_to(device);
  key_rows = to_tensor(seen.rows, device);
}

at::Tensor packed_attention(const AttentionInput& input, const RotatedHeads& all,
                            const std::shared_ptr<const GatherPlan>& plan) {
  const auto attend = [plan, window = input.window, scale = input.shape.softmax_scale](const Tensors& heads) {
    const Tensors seen = gather_rows(heads[1], plan->key_rows).unbind(1);
    return Tensors{plan->attend({.queries = heads[0], .keys = seen[0], .values = seen[1], .softmax_scale = scale},
                                plan->batch, window)
                       .flatten(1)};
  };
  const Tensors heads{all.queries.narrow(0, plan->first_row, plan->batch.queries().total()), all.kv};
  // With many short responses to a long prompt, every layer's copies together would outweigh all other activations.
  const bool keeps_copies = plan->batch.keys().total() <= kept_copies_per_row * input.qkv.size(0);
  return (keeps_copies ? attend(heads) : recomputed(heads, attend)).front();
}

}  // namespace troupe::reference
