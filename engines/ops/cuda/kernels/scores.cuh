#pragma once

#include <cfloat>

#include "engines/ops/cuda/kernels/device.cuh"

/// Log-probabilities and entropies, in one read of the logits. A block takes a row.
namespace troupe::cuda::TROUPE_SIDE {

inline constexpr int score_threads = 512;

/// z = (logit - max) / temperature. The floor keeps z exp(z) finite, and lets a NaN through.
__device__ inline float exponent(float logit, float max, float scale) {
  constexpr float floor = -200;
  const float z = (logit - max) * scale;
  return z < floor ? floor : z;
}

/// The sums of exp(z) and z exp(z), under a maximum that rises as logits are read.
struct RunningSoftmax {
  float scale;
  float max = -FLT_MAX;
  float mass = 0;
  float weighted = 0;

  __device__ void raise_to(float higher) {
    if (!(higher > max)) return;
    const float shift = exponent(max, higher, scale);
    const float factor = expf(shift);
    weighted = factor * (weighted + shift * mass);
    mass *= factor;
    max = higher;
  }

  template <class P>
  __device__ void add(const P& logits) {
    float highest = logits[0];
    for (int i = 1; i < P::size; ++i) highest = fmaxf(highest, logits[i]);
    raise_to(highest);
    for (int i = 0; i < P::size; ++i) {
      const float z = exponent(logits[i], max, scale);
      const float own = expf(z);
      mass += own;
      weighted += z * own;
    }
  }
};

template <class P>
__global__ void score_kernel(ScoreArgs args) {
  using T = typename P::Value;
  const Index row = blockIdx.x;
  const T* const logits = static_cast<const T*>(args.logits) + row * args.vocabulary;
  const int first_kept = args.kept_starts[row];
  const int end_kept = args.kept_starts[row + 1];
  RunningSoftmax softmax{args.scale};
  for (int kept = first_kept + thread_id(); kept < end_kept; kept += score_threads) {
    const Pack<T, 1> logit{logits[args.kept_ids[kept]]};
    args.kept_logits[kept] = logit[0];
    softmax.add(logit);
  }
  const Index packs = end_kept > first_kept ? 0 : args.vocabulary / P::size;
  for (Index pack = thread_id(); pack < packs; pack += score_threads) {
    const P own = reinterpret_cast<const P*>(logits)[pack];
    softmax.add(own);
  }
  softmax.raise_to(block_reduce(softmax.max, Max{}));
  const float mass = block_reduce(softmax.mass);
  const float mean = block_reduce(softmax.weighted) / mass;
  if (thread_id() != 0) return;
  const float log_mass = logf(mass);
  args.logprobs[row] = (widen(logits[args.targets[row]]) - softmax.max) * args.scale - log_mass;
  args.entropy[row] = log_mass - mean;
  args.summaries[3 * row] = softmax.max;
  args.summaries[3 * row + 1] = log_mass;
  args.summaries[3 * row + 2] = mean;
}

/// The derivatives by z are onehot - p for the log-probability, and -p (z - mean) for the entropy.
template <class P>
__global__ void score_backward_kernel(ScoreArgs args) {
  using T = typename P::Value;
  const Index row = blockIdx.x;
  T* const logits = static_cast<T*>(args.logits) + row * args.vocabulary;
  const float max = args.summaries[3 * row];
  const float log_mass = args.summaries[3 * row + 1];
  const float mean = args.summaries[3 * row + 2];
  const float d_logprob = args.logprobs != nullptr ? args.logprobs[row] * args.scale : 0;
  const float d_entropy = args.entropy != nullptr ? args.entropy[row] * args.scale : 0;
  const Index target = args.targets[row];
  const auto through_softmax = [&](float logit) {
    const float z = exponent(logit, max, args.scale);
    return -expf(z - log_mass) * (d_logprob + d_entropy * (z - mean));
  };
  const auto direct = [&](Index id) { return id == target ? d_logprob : 0; };

  const int first_kept = args.kept_starts[row];
  const int end_kept = args.kept_starts[row + 1];
  for (Index pack = thread_id(); pack < args.vocabulary / P::size; pack += score_threads) {
    P own = reinterpret_cast<const P*>(logits)[pack];
    for (int i = 0; i < P::size; ++i) {
      own.set(i, direct(pack * P::size + i) + (end_kept > first_kept ? 0 : through_softmax(own[i])));
    }
    reinterpret_cast<P*>(logits)[pack] = own;
  }
  __syncthreads();  // Other threads have cleared the kept ids' entries.
  for (int kept = first_kept + thread_id(); kept < end_kept; kept += score_threads) {
    const int id = args.kept_ids[kept];
    store(logits[id], direct(id) + through_softmax(args.kept_logits[kept]));
  }
}

inline void launch_score(const ScoreArgs& args, Queue queue) {
  with_packs(queue, args.vocabulary, {args.logits}, [&](auto pack) {
    launch<BlockShared>(score_kernel<decltype(pack)>, args.rows, score_threads, queue, args);
  });
}

inline void launch_score_backward(const ScoreArgs& args, Queue queue) {
  with_packs(queue, args.vocabulary, {args.logits}, [&](auto pack) {
    launch<NoShared>(score_backward_kernel<decltype(pack)>, args.rows, score_threads, queue, args);
  });
}

}  // namespace troupe::cuda::TROUPE_SIDE
