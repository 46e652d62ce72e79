#pragma once

#include "engines/ops/cpu/simd/vec.h"

namespace troupe::TROUPE_ISA {

/// Adds term(offset, lanes) over `count` floats. Short runs are summed first, so that the rounding error stays small
/// over a whole vocabulary.
template <class Term>
[[gnu::always_inline]] inline float sum_of(Index count, const Term& term) {
  constexpr Index run_length = 512;
  Vec total{};
  for (Index first = 0; first < count; first += run_length) {
    Vec run{};
    for_each_vec(smaller(run_length, count - first), [&](Index i, Index n) { run += term(first + i, n); });
    total += run;
  }
  return lane_sum(total);
}

inline float maximum(const float* x, Index count) {
  Vec best = splat(-__builtin_inff());
  for_each_vec(count, [&](Index i, Index n) { best = larger(keep_first(load(x + i, n), n, best), best); });
  return lane_maximum(best);
}

inline float dot(const float* x, const float* y, Index count) {
  return sum_of(count, [&](Index i, Index n) { return load(x + i, n) * load(y + i, n); });
}

inline void add(const float* x, Index count, float* y) {
  for_each_vec(count, [&](Index i, Index n) { store(y + i, load(y + i, n) + load(x + i, n), n); });
}

inline void add_scaled(const float* x, float factor, Index count, float* y) {
  for_each_vec(count, [&](Index i, Index n) { store(y + i, fma(load(x + i, n), splat(factor), load(y + i, n)), n); });
}

inline void multiply_by(const float* x, float factor, Index count, float* y) {
  for_each_vec(count, [&](Index i, Index n) { store(y + i, load(x + i, n) * factor, n); });
}

/// (x - max) * scale, kept finite so that multiplying it by its exponential gives 0 for masked and missing lanes.
inline Vec exponent(const float* x, Index lanes, float max, float scale) {
  const Vec lowest = splat(2 * exp_floor);
  return larger(lowest, keep_first((load(x, lanes) - max) * scale, lanes, lowest));
}

inline ExpSums exp_sums(const float* x, Index count, float max, float scale, float* out) {
  Vec weighted{};
  const float of_exp = sum_of(count, [&](Index i, Index n) {
    const Vec z = exponent(x + i, n, max, scale);
    const Vec power = exp_nonpositive(z);
    weighted = fma(z, power, weighted);
    if (out != nullptr) store(out + i, power, n);
    return power;
  });
  return {.of_exp = of_exp, .of_z_exp = lane_sum(weighted)};
}

inline void softmax(float* x, Index count, float scale) {
  const float inverse = 1.0F / exp_sums(x, count, maximum(x, count), scale, x).of_exp;
  for_each_vec(count, [&](Index i, Index n) { store(x + i, load(x + i, n) * inverse, n); });
}

inline void softmax_backward(const float* probabilities, Index count, float scale, float* gradient) {
  const float mean = dot(probabilities, gradient, count);
  for_each_vec(count, [&](Index i, Index n) {
    store(gradient + i, load(probabilities + i, n) * (load(gradient + i, n) - mean) * scale, n);
  });
}

inline void exp_times_line(float* x, Index count, float max, float scale, float constant, float slope) {
  for_each_vec(count, [&](Index i, Index n) {
    const Vec z = exponent(x + i, n, max, scale);
    store(x + i, exp_nonpositive(z) * fma(z, splat(slope), splat(constant)), n);
  });
}

inline void adamw(const AdamStep& settings, Index count, const float* weight, float* gradient, float* first,
                  float* second) {
  const AdamStep step = settings;
  for_each_vec(count, [&](Index i, Index n) {
    const Vec g = load(gradient + i, n) * step.gradient_scale;
    const Vec m = fma(g - load(first + i, n), splat(step.one_minus_beta1), load(first + i, n));
    const Vec v = fma(g * g, splat(step.one_minus_beta2), load(second + i, n) * step.beta2);
    const Vec w = load(weight + i, n);
    const Vec update = m / fma(sqrt(v), splat(step.second_correction), splat(step.eps));
    store(gradient + i, w - fma(update, splat(step.step_size), w * step.decay), n);
    store(first + i, m, n);
    store(second + i, v, n);
  });
}

}  // namespace troupe::TROUPE_ISA
