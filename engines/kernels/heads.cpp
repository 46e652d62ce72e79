#include "engines/kernels/heads.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "engines/kernels/twins.h"

namespace troupe {
namespace {

at::Tensor rotated(const at::Tensor& heads, const at::Tensor& turns) {
  if (!turns.defined()) return heads;
  const auto turn = turns.unsqueeze(1).chunk(2, -1);
  const auto half = heads.chunk(2, -1);
  return at::cat({half[0].mul(turn[0]).sub(half[1].mul(turn[1])), half[1].mul(turn[0]).add(half[0].mul(turn[1]))}, -1);
}

}  // namespace

SplitHeads split_heads(const AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const auto parts =
      input.qkv.unflatten(1, {-1, shape.head_dim}).split_with_sizes({shape.heads, shape.kv_heads, shape.kv_heads}, 1);
  return {.queries = rotated(parts[0], input.turns), .keys = rotated(parts[1], input.turns), .values = parts[2]};
}

at::Tensor plain_attention(const SplitHeads& heads) {
  const Index queries = heads.queries.size(0);
  const Index keys = heads.keys.size(0);
  const at::Tensor visible = at::ones({queries, keys}, heads.queries.options().dtype(at::kBool)).tril(keys - queries);
  const auto batched = [](const at::Tensor& tensor) { return tensor.transpose(0, 1).unsqueeze(0); };
  const at::Tensor out =
      at::scaled_dot_product_attention(batched(heads.queries), batched(heads.keys), batched(heads.values), visible,
                                       /*dropout_p=*/0.0, /*is_causal=*/false, std::nullopt, /*enable_gqa=*/true);
  return out.squeeze(0).transpose(0, 1).flatten(1);
}

HeadReader::HeadReader(const Routines& routines, const AttentionInput& input)
    : routines_(routines), shape_(input.shape), qkv_(floats(input.qkv)), turns_(floats(input.turns)) {}

void HeadReader::rotate(const float* head, Index row, float direction, float* out) const {
  if (turns_ != nullptr) {
    routines_.rotate(head, turns_ + row * shape_.head_dim, shape_.head_dim / 2, direction, out);
  } else {
    std::copy_n(head, shape_.head_dim, out);
  }
}

void HeadReader::gather_queries(Index first_row, Index tokens, Index kv_head, float* out) const {
  const Index group = shape_.queries_per_key();
  for (Index row = first_row; row < first_row + tokens; ++row) {
    for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head, out += shape_.head_dim) {
      rotate(at(row, head * shape_.head_dim), row, 1, out);
    }
  }
}

}  // namespace troupe
