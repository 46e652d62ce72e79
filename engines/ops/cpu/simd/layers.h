#pragma once

#include "engines/ops/cpu/simd/vec.h"

namespace troupe::TROUPE_ISA {

struct Moments {
  float mean;
  float inverse_deviation;
};

inline Moments moments(const NormRow& norm, const float* x) {
  const auto width = static_cast<float>(norm.width);
  Vec sum{};
  if (norm.layer_norm) for_each_vec(norm.width, [&](Index i, Index n) { sum += load(x + i, n); });
  const float mean = lane_sum(sum) / width;
  Vec squares{};
  for_each_vec(norm.width, [&](Index i, Index n) {
    const Vec deviation = keep_first(load(x + i, n) - mean, n, Vec{});
    squares = fma(deviation, deviation, squares);
  });
  return {.mean = mean, .inverse_deviation = 1.0F / __builtin_sqrtf(lane_sum(squares) / width + norm.eps)};
}

inline Vec gain(const NormRow& norm, Index i, Index n) {
  const Vec weight = load(norm.weight + i, n);
  return norm.zero_centered ? weight + 1.0F : weight;
}

inline void normalize(const NormRow& norm, const float* in, float* out) {
  const Moments row = moments(norm, in);
  for_each_vec(norm.width, [&](Index i, Index n) {
    const Vec unit = (load(in + i, n) - row.mean) * row.inverse_deviation;
    store(out + i, fma(unit, gain(norm, i, n), norm.bias != nullptr ? load(norm.bias + i, n) : Vec{}), n);
  });
}

inline void add_norm(const NormRow& norm, const float* residual, const float* delta, float* sum, float* out) {
  for_each_vec(norm.width, [&](Index i, Index n) { store(sum + i, load(residual + i, n) + load(delta + i, n), n); });
  normalize(norm, sum, out);
}

inline void norm_backward(const NormRow& norm, const float* sum, const float* d_out, float* d_sum, float* d_weight) {
  const Moments row = moments(norm, sum);
  const auto unit = [&](Index i, Index n) { return (load(sum + i, n) - row.mean) * row.inverse_deviation; };
  const auto d_unit = [&](Index i, Index n) { return load(d_out + i, n) * gain(norm, i, n); };
  Vec total{};
  Vec along_unit{};
  for_each_vec(norm.width, [&](Index i, Index n) {
    total += d_unit(i, n);
    along_unit = fma(d_unit(i, n), unit(i, n), along_unit);
    if (d_weight != nullptr) store(d_weight + i, fma(load(d_out + i, n), unit(i, n), load(d_weight + i, n)), n);
  });
  const auto width = static_cast<float>(norm.width);
  const float shift = norm.layer_norm ? lane_sum(total) / width : 0.0F;
  const float stretch = lane_sum(along_unit) / width;
  for_each_vec(norm.width, [&](Index i, Index n) {
    const Vec projected = d_unit(i, n) - shift - unit(i, n) * stretch;
    store(d_sum + i, fma(projected, splat(row.inverse_deviation), load(d_sum + i, n)), n);
  });
}

// The tanh form of GELU is x * sigmoid(x * (linear + cubic * x^2)).
inline constexpr float gelu_linear = 1.5957691216057308F;
inline constexpr float gelu_cubic = gelu_linear * 0.044715F;

/// SiLU and GELU are both x times a sigmoid, and this is the sigmoid.
inline Vec activation_sigmoid(Activation kind, Vec x) {
  return sigmoid(kind == Activation::swiglu ? x : x * (gelu_linear + gelu_cubic * x * x));
}

inline void activate(Activation kind, const float* in, Index width, float* out) {
  for_each_vec(width, [&](Index i, Index n) {
    const Vec x = load(in + i, n);
    const Vec activated = x * activation_sigmoid(kind, x);
    store(out + i, kind == Activation::gelu_tanh ? activated : activated * load(in + width + i, n), n);
  });
}

inline void activate_backward(Activation kind, const float* in, const float* d_out, Index width, float* d_in) {
  for_each_vec(width, [&](Index i, Index n) {
    const Vec x = load(in + i, n);
    const Vec d = load(d_out + i, n);
    const Vec s = activation_sigmoid(kind, x);
    Vec slope = x * (1.0F - s);
    if (kind != Activation::swiglu) slope *= gelu_linear + 3 * gelu_cubic * x * x;
    const Vec d_activated = kind == Activation::gelu_tanh ? d : d * load(in + width + i, n);
    store(d_in + i, d_activated * s * (1.0F + slope), n);
    if (kind != Activation::gelu_tanh) store(d_in + width + i, d * x * s, n);
  });
}

inline void gate(GateKind kind, const float* values, const float* gates, Index width, float* out) {
  for_each_vec(width, [&](Index i, Index n) {
    const Vec x = load(gates + i, n);
    store(out + i, load(values + i, n) * (kind == GateKind::silu ? x * sigmoid(x) : sigmoid(x)), n);
  });
}

inline void gate_backward(GateKind kind, const float* values, const float* gates, const float* d_out, Index width,
                          float* d_values, float* d_gates) {
  for_each_vec(width, [&](Index i, Index n) {
    const Vec x = load(gates + i, n);
    const Vec s = sigmoid(x);
    const Vec d = load(d_out + i, n) * s;
    store(d_values + i, kind == GateKind::silu ? d * x : d, n);
    store(d_gates + i, d * load(values + i, n) * (kind == GateKind::silu ? 1.0F + x * (1.0F - s) : 1.0F - s), n);
  });
}

inline void rotate(const float* in, const float* cos_sin, Index half, float direction, float* out) {
  for_each_vec(half, [&](Index i, Index n) {
    const Vec cosine = load(cos_sin + i, n);
    const Vec sine = load(cos_sin + half + i, n) * direction;
    const Vec x = load(in + i, n);
    const Vec y = load(in + half + i, n);
    store(out + i, x * cosine - y * sine, n);
    store(out + half + i, y * cosine + x * sine, n);
  });
}

}  // namespace troupe::TROUPE_ISA
