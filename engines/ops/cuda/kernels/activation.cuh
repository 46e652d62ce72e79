#pragma once

#include "engines/ops/cuda/kernels/device.cuh"

/// SwiGLU, GeGLU and GELU.
namespace troupe::cuda::TROUPE_SIDE {

inline constexpr int activation_threads = 256;

struct Activated {
  float value;
  float slope;
};

/// Both SiLU and GELU's tanh form are x * sigmoid(u(x)).
__device__ inline Activated activated(float x, Activation kind) {
  constexpr float linear_term = 1.5957691216F;  // 2 * sqrt(2 / pi)
  constexpr float cubic_term = 0.044715F * linear_term;
  const bool silu = kind == Activation::swiglu;
  const float u = silu ? x : x * (linear_term + cubic_term * x * x);
  const float u_slope = silu ? 1 : linear_term + 3 * cubic_term * x * x;
  const float sigmoid = 1 / (1 + expf(-u));
  return {x * sigmoid, sigmoid * (1 + x * (1 - sigmoid) * u_slope)};
}

/// A thread takes a pack of the output.
template <class P, bool backward>
__global__ void activation_kernel(ActivationArgs args) {
  const Index packs = args.width / P::size;
  const Index out = Index{blockIdx.x} * activation_threads + thread_id();
  if (out >= args.rows * packs) return;
  const bool gated = args.kind != Activation::gelu_tanh;
  const Index in = gated ? out + out / packs * packs : out;
  const P* const input = static_cast<const P*>(args.input);
  P* const result = static_cast<P*>(args.result);
  P gate = input[in];
  P up = gated ? input[in + packs] : P{};
  const P d = backward ? static_cast<const P*>(args.d_output)[out] : P{};
  for (int i = 0; i < P::size; ++i) {
    const Activated own = activated(gate[i], args.kind);
    const float factor = gated ? up[i] : 1;
    gate.set(i, backward ? d[i] * factor * own.slope : own.value * factor);
    up.set(i, d[i] * own.value);
  }
  result[backward ? in : out] = gate;
  if (backward && gated) result[in + packs] = up;
}

inline void launch_activation(const ActivationArgs& args, Queue queue) {
  with_packs(queue, args.width, {args.input, args.d_output, args.result}, [&](auto pack) {
    using P = decltype(pack);
    launch<NoShared>(args.d_output != nullptr ? activation_kernel<P, true> : activation_kernel<P, false>,
                     blocks_for(args.rows * args.width / P::size, activation_threads), activation_threads, queue, args);
  });
}

}  // namespace troupe::cuda::TROUPE_SIDE
