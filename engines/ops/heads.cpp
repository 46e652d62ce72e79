#include "engines/ops/heads.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "engines/ops/twins.h"

namespace troupe {
namespace {

at::Tensor rotated(const at::Tensor& heads, const AttentionInput& input) {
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

void rotate_interleaved(const float* in, const float* cos_sin, Index pairs, float direction, float* out) {
  for (Index pair = 0; pair < pairs; ++pair) {
    const float cosine = cos_sin[pair];
    const float sine = cos_sin[pairs + pair] * direction;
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
  const auto rotated_dims = rotated(parts[0], input).split_with_sizes({shape.heads, shape.kv_heads}, 1);
  return {.queries = rotated_dims[0], .keys = rotated_dims[1], .values = parts[1]};
}

HeadReader::HeadReader(const CpuKernels& kernels, const AttentionInput& input)
    : kernels_(kernels),
      shape_(input.shape),
      qkv_(floats(input.qkv)),
      rope_cos_sin_(floats(input.rope_cos_sin)),
      rotated_dims_(input.rope_cos_sin.defined() ? input.rope_cos_sin.size(1) : 0),
      interleaved_(input.interleaved) {}

void HeadReader::rotate(const float* head, Index row, float direction, float* out) const {
  if (rotated_dims_ > 0) {
    (interleaved_ ? rotate_interleaved : kernels_.rotate)(head, rope_cos_sin_ + row * rotated_dims_, rotated_dims_ / 2,
                                                          direction, out);
  }
  std::copy(head + rotated_dims_, head + shape_.head_dim, out + rotated_dims_);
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
