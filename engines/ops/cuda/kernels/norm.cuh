#pragma once

#include "engines/ops/cuda/kernels/device.cuh"

/// The residual add and RMSNorm.
namespace troupe::cuda::TROUPE_SIDE {

inline constexpr int norm_threads = 128;

/// A block takes a row.
template <class P>
__global__ void norm_kernel(NormArgs args) {
  const Index packs = args.width / P::size;
  const Index first = blockIdx.x * packs;
  const P* const input = static_cast<const P*>(args.input) + first;
  float squares = 0;
  for (Index pack = thread_id(); pack < packs; pack += norm_threads) {
    P sum = input[pack];
    if (args.delta != nullptr) {
      const P delta = static_cast<const P*>(args.delta)[first + pack];
      for (int i = 0; i < P::size; ++i) sum.set(i, sum[i] + delta[i]);
      static_cast<P*>(args.sum)[first + pack] = sum;
    }
    for (int i = 0; i < P::size; ++i) squares += sum[i] * sum[i];
  }
  const float scale = rsqrtf(block_reduce(squares) / static_cast<float>(args.width) + args.gain.eps);
  const P* const sums = args.delta != nullptr ? static_cast<const P*>(args.sum) + first : input;
  for (Index pack = thread_id(); pack < packs; pack += norm_threads) {
    const P weight = static_cast<const P*>(args.gain.weight)[pack];
    P row = sums[pack];
    for (int i = 0; i < P::size; ++i) row.set(i, row[i] * scale * (weight[i] + args.gain.offset));
    static_cast<P*>(args.normed)[first + pack] = row;
  }
}

/// A block takes the rows of one partial sum.
template <class P>
__global__ void norm_backward_kernel(NormBackwardArgs args) {
  using Floats = Pack<float, P::size>;
  const Index packs = args.width / P::size;
  const auto width = static_cast<float>(args.width);
  const P* const weights = static_cast<const P*>(args.gain.weight);
  const Index first_row = blockIdx.x * rows_per_partial_sum;
  for (Index row = first_row; row < args.rows && row < first_row + rows_per_partial_sum; ++row) {
    const P* const sums = static_cast<const P*>(args.sum) + row * packs;
    const P* const d_normed = static_cast<const P*>(args.d_normed) + row * packs;
    float squares = 0;
    float along = 0;
    for (Index pack = thread_id(); pack < packs; pack += norm_threads) {
      const P x = sums[pack];
      const P d = d_normed[pack];
      const P weight = weights[pack];
      for (int i = 0; i < P::size; ++i) {
        squares += x[i] * x[i];
        along += x[i] * d[i] * (weight[i] + args.gain.offset);
      }
    }
    const float scale = rsqrtf(block_reduce(squares) / width + args.gain.eps);
    const float radial = block_reduce(along) * scale * scale / width;
    for (Index pack = thread_id(); pack < packs; pack += norm_threads) {
      const P x = sums[pack];
      const P d = d_normed[pack];
      const P weight = weights[pack];
      P result = args.d_sum != nullptr ? static_cast<const P*>(args.d_sum)[row * packs + pack] : P{};
      for (int i = 0; i < P::size; ++i) {
        result.set(i, result[i] + scale * (d[i] * (weight[i] + args.gain.offset) - x[i] * radial));
      }
      static_cast<P*>(args.d_input)[row * packs + pack] = result;
      if (args.d_gain == nullptr) continue;
      Floats& stored = reinterpret_cast<Floats*>(args.d_gain)[blockIdx.x * packs + pack];
      Floats d_gain = row > first_row ? stored : Floats{};
      for (int i = 0; i < P::size; ++i) d_gain.set(i, d_gain[i] + d[i] * x[i] * scale);
      stored = d_gain;
    }
  }
}

inline void launch_norm(const NormArgs& args, Queue queue) {
  with_packs(queue, args.width, {args.gain.weight, args.input, args.delta, args.sum, args.normed}, [&](auto pack) {
    launch<BlockShared>(norm_kernel<decltype(pack)>, args.rows, norm_threads, queue, args);
  });
}

inline void launch_norm_backward(const NormBackwardArgs& args, Queue queue) {
  const Index blocks = blocks_for(args.rows, rows_per_partial_sum);
  with_packs(
      queue, args.width, {args.gain.weight, args.sum, args.d_normed, args.d_sum, args.d_input, args.d_gain},
      [&](auto pack) { launch<BlockShared>(norm_backward_kernel<decltype(pack)>, blocks, norm_threads, queue, args); });
}

}  // namespace troupe::cuda::TROUPE_SIDE
