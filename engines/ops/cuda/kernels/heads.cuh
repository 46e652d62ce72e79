#pragma once

#include "engines/ops/cuda/kernels/device.cuh"

/// What comes before and after attention itself: QK-norm, RoPE and the write to the KV cache, and the merge of parts.
namespace troupe::cuda::TROUPE_SIDE {

inline constexpr int head_warps = 4;

/// One head of one row of the fused projection.
template <class T>
struct Head {
  const T* values;
  Index offset;  ///< Within the projection.
  const T* weight;
  float gain_offset;
  float eps;
  const float* cos_sin;
  int size;
  int rotated_dims;
  bool interleaved;

  __device__ Head(const Heads& input, Index row, int head)
      : offset((row * (input.heads + 2 * input.kv_heads) + head) * input.head_dim),
        weight(static_cast<const T*>(head < input.heads ? input.query_gain.weight : input.key_gain.weight)),
        cos_sin(input.cos_sin + row * input.rotated_dims),
        size(input.head_dim),
        interleaved(input.interleaved) {
    const bool is_value = head >= input.heads + input.kv_heads;
    values = static_cast<const T*>(input.qkv) + offset;
    if (is_value) weight = nullptr;
    gain_offset = input.query_gain.offset;
    eps = input.query_gain.eps;
    rotated_dims = is_value ? 0 : input.rotated_dims;
  }

  __device__ float gain(int dim) const { return weight != nullptr ? widen(weight[dim]) + gain_offset : 1; }

  /// The whole warp calls it.
  __device__ float norm_scale() const {
    if (weight == nullptr) return 1;
    float squares = 0;
    for (int dim = lane_id(); dim < size; dim += warp_lanes) squares += widen(values[dim]) * widen(values[dim]);
    return rsqrtf(warp_reduce(squares) / static_cast<float>(size) + eps);
  }

  /// One dimension of what `read` gives, after RoPE, or after its inverse if `direction` is -1.
  template <class Read>
  __device__ float rotated(int dim, float direction, const Read& read) const {
    if (dim >= rotated_dims) return read(dim);
    const int half = rotated_dims / 2;
    const bool second = interleaved ? dim % 2 == 1 : dim >= half;
    const int step = interleaved ? 1 : half;
    const int first_dim = second ? dim - step : dim;
    const int pair = interleaved ? dim / 2 : first_dim;
    const float partner = second ? read(first_dim) : -read(dim + step);
    return read(dim) * cos_sin[pair] + direction * partner * cos_sin[half + pair];
  }
};

/// Where a head lies among the queries, or else among the keys and values.
__device__ inline Index split_offset(const Heads& input, Index row, Index slot, int head) {
  return (head < input.heads ? row * input.heads + head : slot * 2 * input.kv_heads + head - input.heads) *
         input.head_dim;
}

/// A warp takes a head.
template <class T>
__global__ void heads_kernel(HeadsArgs args) {
  const int all_heads = args.input.heads + 2 * args.input.kv_heads;
  const Index row = grid_warp_id() / all_heads;
  const auto index = static_cast<int>(grid_warp_id() % all_heads);
  if (row >= args.input.rows) return;
  const bool is_query = index < args.input.heads;
  const Index slot = args.slots != nullptr ? args.slots[row] : row;
  if (!is_query && slot < 0) return;
  const Head<T> head(args.input, row, index);
  const float scale = head.norm_scale();
  T* const out = static_cast<T*>(is_query ? args.queries : args.kv) + split_offset(args.input, row, slot, index);
  for (int dim = lane_id(); dim < head.size; dim += warp_lanes) {
    store(out[dim], scale * head.rotated(dim, 1, [&](int at) { return widen(head.values[at]) * head.gain(at); }));
  }
}

/// A warp takes one head of the rows of one partial sum.
template <class T>
__global__ void heads_backward_kernel(HeadsBackwardArgs args) {
  const int normed_heads = args.input.heads + args.input.kv_heads;
  const int all_heads = normed_heads + args.input.kv_heads;
  const Index partial_sum = grid_warp_id() / all_heads;
  const auto index = static_cast<int>(grid_warp_id() % all_heads);
  const T* const d_split = static_cast<const T*>(index < args.input.heads ? args.d_queries : args.d_kv);
  const Index first_row = partial_sum * rows_per_partial_sum;
  for (Index row = first_row; row < args.input.rows && row < first_row + rows_per_partial_sum; ++row) {
    const Head<T> head(args.input, row, index);
    const T* const d_out = d_split + split_offset(args.input, row, row, index);
    const auto d_normed = [&](int dim) { return head.rotated(dim, -1, [&](int at) { return widen(d_out[at]); }); };
    const float scale = head.norm_scale();
    float radial = 0;
    if (head.weight != nullptr) {
      for (int dim = lane_id(); dim < head.size; dim += warp_lanes) {
        radial += widen(head.values[dim]) * d_normed(dim) * head.gain(dim);
      }
      radial = warp_reduce(radial) * scale * scale / static_cast<float>(head.size);
    }
    for (int dim = lane_id(); dim < head.size; dim += warp_lanes) {
      // Without a norm the projection is not kept.
      const float x = head.weight != nullptr ? widen(head.values[dim]) : 0;
      const float d = d_normed(dim);
      store(static_cast<T*>(args.d_qkv)[head.offset + dim], scale * (d * head.gain(dim) - x * radial));
      if (args.d_gains == nullptr || head.weight == nullptr) continue;
      float& d_gain = args.d_gains[(partial_sum * normed_heads + index) * head.size + dim];
      d_gain = (row > first_row ? d_gain : 0) + d * x * scale;
    }
  }
}

/// A warp takes a head. A row without parts, which is padding, gets zeros.
template <class T>
__global__ void merge_kernel(MergeArgs args) {
  const Index row = grid_warp_id() / args.heads;
  const Index head = grid_warp_id() % args.heads;
  if (row >= args.rows) return;
  const int first = args.part_starts[row];
  const int end = args.part_starts[row + 1];
  const auto place = [&](int part) { return Index{args.part_ids[part]} * args.heads + head; };
  float largest = -INFINITY;
  for (int part = first; part < end; ++part) largest = fmaxf(largest, args.log2_masses[place(part)]);
  for (int dim = lane_id(); dim < args.head_dim; dim += warp_lanes) {
    float mass = 0;
    float sum = 0;
    for (int part = first; part < end; ++part) {
      const float share = exp2f(args.log2_masses[place(part)] - largest);
      mass += share;
      sum += share * widen(static_cast<const T*>(args.parts)[place(part) * args.head_dim + dim]);
    }
    store(static_cast<T*>(args.output)[grid_warp_id() * args.head_dim + dim], end > first ? sum / mass : 0);
  }
}

template <class Args>
void launch_warps(void (*kernel)(Args), Index warps, Queue queue, const Args& args) {
  launch<NoShared>(kernel, blocks_for(warps, head_warps), head_warps * warp_lanes, queue, args);
}

inline void launch_heads(const HeadsArgs& args, Queue queue) {
  const Index warps = args.input.rows * (args.input.heads + 2 * args.input.kv_heads);
  with_type(queue, [&](auto value) { launch_warps(heads_kernel<decltype(value)>, warps, queue, args); });
}

inline void launch_heads_backward(const HeadsBackwardArgs& args, Queue queue) {
  const Index warps = blocks_for(args.input.rows, rows_per_partial_sum) * (args.input.heads + 2 * args.input.kv_heads);
  with_type(queue, [&](auto value) { launch_warps(heads_backward_kernel<decltype(value)>, warps, queue, args); });
}

inline void launch_merge(const MergeArgs& args, Queue queue) {
  const Index warps = args.rows * args.heads;
  with_type(queue, [&](auto value) { launch_warps(merge_kernel<decltype(value)>, warps, queue, args); });
}

}  // namespace troupe::cuda::TROUPE_SIDE
