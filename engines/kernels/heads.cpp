#include "engines/kernels/heads.h"

#include <ATen/ops/cat.h>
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
          .flatten(2)
          .to(heads.scalar_type());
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
      input.qkv.unflatten(1, {-1, shape.head_dim}).split_with_sizes({shape.heads + shape.kv_heads, shape.kv_heads}, 1);
  const auto turned = rotated(parts[0], input).split_with_sizes({shape.heads, shape.kv_heads}, 1);
  return {.queries = turned[0], .keys = turned[1], .values = parts[1]};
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
