#include "engines/ops/cpu/head_reader.h"

#include <algorithm>

#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/buffer.h"

namespace troupe::cpu {
namespace {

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
    prefetch(at(row + 2, kv_head * group * shape_.head_dim), group * shape_.head_dim);
    for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head, out += shape_.head_dim) {
      rotate(at(row, head * shape_.head_dim), row, 1, out);
    }
  }
}

}  // namespace troupe::cpu
