#include "engines/kernels/heads.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>

#include "engines/kernels/twins.h"

namespace troupe {
namespace {

at::Tensor rotated(const at::Tensor& heads, const AttentionInput& input) {
  if (!input.turns.defined()) return heads;
  const Index turned = input.turns.size(1);
  const auto turn = input.turns.unsqueeze(1).chunk(2, -1);
  const Index pair_axis = input.turns_neighbours ? 3 : 2;
  const auto pair = heads.narrow(2, 0, turned)
                        .unflatten(2, input.turns_neighbours ? std::vector<Index>{-1, 2} : std::vector<Index>{2, -1})
                        .unbind(pair_axis);
  const at::Tensor front =
      at::stack({pair[0].mul(turn[0]).sub(pair[1].mul(turn[1])), pair[1].mul(turn[0]).add(pair[0].mul(turn[1]))},
                pair_axis)
          .flatten(2);
  return turned == heads.size(2) ? front : at::cat({front, heads.slice(2, turned)}, 2);
}

void rotate_neighbours(const float* in, const float* turn, Index pairs, float direction, float* out) {
  for (Index pair = 0; pair < pairs; ++pair) {
    const float cosine = turn[pair];
    const float sine = turn[pairs + pair] * direction;
    const float x = in[2 * pair];
    const float y = in[2 * pair + 1];
    out[2 * pair] = x * cosine - y * sine;
    out[2 * pair + 1] = y * cosine + x * sine;
  }
}

}  // namespace

SplitHeads split_heads(const AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const auto parts =
      input.qkv.unflatten(1, {-1, shape.head_dim}).split_with_sizes({shape.heads, shape.kv_heads, shape.kv_heads}, 1);
  return {.queries = rotated(parts[0], input), .keys = rotated(parts[1], input), .values = parts[2]};
}

at::Tensor plain_attention(const SplitHeads& heads, Index window) {
  const Index queries = heads.queries.size(0);
  const Index keys = heads.keys.size(0);
  at::Tensor visible = at::ones({queries, keys}, heads.queries.options().dtype(at::kBool)).tril(keys - queries);
  if (window > 0) visible = visible.triu(keys - queries + 1 - window);
  const auto batched = [](const at::Tensor& tensor) { return tensor.transpose(0, 1).unsqueeze(0); };
  const at::Tensor out =
      at::scaled_dot_product_attention(batched(heads.queries), batched(heads.keys), batched(heads.values), visible,
                                       /*dropout_p=*/0.0, /*is_causal=*/false, std::nullopt, /*enable_gqa=*/true);
  return out.squeeze(0).transpose(0, 1).flatten(1);
}

HeadReader::HeadReader(const Routines& routines, const AttentionInput& input)
    : routines_(routines),
      shape_(input.shape),
      qkv_(floats(input.qkv)),
      turns_(floats(input.turns)),
      turned_(input.turns.defined() ? input.turns.size(1) : 0),
      turns_neighbours_(input.turns_neighbours) {}

void HeadReader::rotate(const float* head, Index row, float direction, float* out) const {
  if (turned_ > 0) {
    (turns_neighbours_ ? rotate_neighbours : routines_.rotate)(head, turns_ + row * turned_, turned_ / 2, direction,
                                                               out);
  }
  std::copy(head + turned_, head + shape_.head_dim, out + turned_);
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
