#pragma once

#include "engines/ops/cpu/simd/tiles.h"

namespace troupe::TROUPE_ISA {

inline Vec convolved(const Convolution& conv, Index row, Index i, Index n) {
  Vec sum{};
  for (Index tap = 0; tap < conv.taps; ++tap) {
    sum = fma(load(conv.window + (row + tap) * conv.width + i, n), load(conv.weights + tap * conv.width + i, n), sum);
  }
  return sum;
}

inline void convolve(const Convolution& conv, float* out) {
  for (Index row = 0; row < conv.rows; ++row) {
    for_each_vec(conv.width, [&](Index i, Index n) {
      const Vec sum = convolved(conv, row, i, n);
      store(out + row * conv.width + i, sum * sigmoid(sum), n);
    });
  }
}

inline void convolve_backward(const Convolution& conv, const float* d_out, float* d_window, float* d_weights) {
  for (Index row = 0; row < conv.rows; ++row) {
    for_each_vec(conv.width, [&](Index i, Index n) {
      const Vec sum = convolved(conv, row, i, n);
      const Vec s = sigmoid(sum);
      const Vec d_sum = load(d_out + row * conv.width + i, n) * s * (1.0F + sum * (1.0F - s));
      for (Index tap = 0; tap < conv.taps; ++tap) {
        const Index input = (row + tap) * conv.width + i;
        const Index weight = tap * conv.width + i;
        store(d_window + input, fma(d_sum, load(conv.weights + weight, n), load(d_window + input, n)), n);
        store(d_weights + weight, fma(d_sum, load(conv.window + input, n), load(d_weights + weight, n)), n);
      }
    });
  }
}

/// The state's columns are independent, so a strip of them takes all the tokens while it is in the first-level cache.
template <int Vecs>
void scan_strip(const DeltaScan& given, Index column) {
  const DeltaScan scan = given;  // A copy, which the stores cannot alias.
  const Panelled<float> state{
      .data = scan.state + column * scan.key_dim, .row_step = panel_width, .panel_step = scan.key_dim * panel_width};
  for (Index token = 0; token < scan.tokens; ++token) {
    const float* const query = scan.queries + token * scan.step;
    const float* const key = scan.keys + token * scan.step;
    Vec by_key[Vecs] = {};
    Vec by_query[Vecs] = {};
    for (Index i = 0; i < scan.key_dim; ++i) {
#pragma GCC unroll 4
      for (int vec = 0; vec < Vecs; ++vec) {
        const Vec held = load(state.at(i, vec));
        by_key[vec] = fma(splat(key[i]), held, by_key[vec]);
        by_query[vec] = fma(splat(query[i]), held, by_query[vec]);
      }
    }
    const Vec decay = splat(scan.decays[token]);
    Vec update[Vecs];
#pragma GCC unroll 4
    for (int vec = 0; vec < Vecs; ++vec) {
      const Index first = smaller(column + vec * vec_lanes, scan.value_dim);
      const Index lanes = smaller(vec_lanes, scan.value_dim - first);
      const Vec error = load(scan.values + token * scan.step + first, lanes) - by_key[vec] * decay;
      update[vec] = error * scan.rates[token];
      const Vec out = fma(update[vec], splat(scan.overlaps[token]), by_query[vec] * decay);
      store(scan.out + token * scan.out_step + first, scan.gives_errors ? error : out, lanes);
    }
    for (Index i = 0; i < scan.key_dim; ++i) {
      const Vec factor = splat(key[i]);
#pragma GCC unroll 4
      for (int vec = 0; vec < Vecs; ++vec) {
        store(state.at(i, vec), fma(factor, update[vec], load(state.at(i, vec)) * decay));
      }
    }
  }
}

inline void delta_scan(const DeltaScan& scan) {
  constexpr int strip_vecs = 4;
  Index column = 0;
  for (; column + strip_vecs * vec_lanes <= scan.value_dim; column += strip_vecs * vec_lanes) {
    scan_strip<strip_vecs>(scan, column);
  }
  for (; column < scan.value_dim; column += panel_width) scan_strip<panel_vecs>(scan, column);
}

}  // namespace troupe::TROUPE_ISA
