#include "engines/ops/cpu/delta_head.h"

#include <algorithm>
#include <cmath>

#include "engines/ops/common/tensors.h"

namespace troupe::cpu {
namespace {

float* delta_scratch(Index floats) {
  thread_local Buffer scratch;
  return scratch.reserve(floats);
}

}  // namespace

DeltaHead::DeltaHead(const CpuKernels& chosen, const DeltaInput& input, Index key_head)
    : kernels(chosen),
      shape(input.shape),
      index(key_head),
      input_(input),
      weights_(delta_scratch(2 * (shape.conv_taps + chunk_tokens) * channels)),
      window_(weights_ + shape.conv_taps * channels),
      mixed_(window_ + (shape.conv_taps + chunk_tokens) * channels) {
  const float* const taps = floats(input.taps);
  for_each_part([&](Index column, Index channel, Index count) {
    for (Index tap = 0; tap < shape.conv_taps; ++tap) {
      for (Index i = 0; i < count; ++i) {
        weights_[tap * channels + channel + i] = taps[(column + i) * shape.conv_taps + tap];
      }
    }
  });
}

Convolution DeltaHead::convolution() const {
  return {.rows = rows_, .width = channels, .taps = shape.conv_taps, .window = window_, .weights = weights_};
}

void DeltaHead::load(Index first_row, Index rows, const float* state) {
  first_row_ = first_row;
  rows_ = rows;
  std::copy_n(state + history_start, history_size, window_);
  const Index step = input_.qkv.stride(0);
  const float* const inputs = floats(input_.qkv) + first_row * step;
  for (Index row = 0; row < rows; ++row) {
    for_each_part([&](Index column, Index channel, Index count) {
      std::copy_n(inputs + row * step + column, count, window_ + history_size + row * channels + channel);
    });
  }
  kernels.convolve(convolution(), mixed_);
  const std::array lengths{1 / std::sqrt(static_cast<float>(shape.key_dim)), 1.0F};
  for (Index row = 0; row < rows; ++row) {
    for (Index part = 0; part < 2; ++part) {
      float* const vector = mixed_ + row * channels + part * shape.key_dim;
      const float factor = lengths[part] / std::sqrt(kernels.dot(vector, vector, shape.key_dim) + delta_length_eps);
      kernels.scale(vector, factor, shape.key_dim, vector);
      length_factors_[part][row] = factor;
    }
  }
}

DeltaHead::Gates DeltaHead::gates(Index value_head) const {
  const Index head = index * shape.values_per_key() + value_head;
  const float speed = std::exp(floats(input_.a_log)[head]);
  const float bias = floats(input_.dt_bias)[head];
  const Index step = input_.gates.stride(0);
  const float* const inputs = floats(input_.gates) + first_row_ * step + head;
  Gates gates{};
  for (Index row = 0; row < rows_; ++row) {
    const float x = inputs[row * step + shape.value_heads] + bias;
    const float small = std::exp(-std::abs(x));
    gates.rates[row] = 1 / (1 + std::exp(-inputs[row * step]));
    gates.log_decays[row] = -speed * (std::max(x, 0.0F) + std::log1p(small));
    gates.slopes[row] = -speed * (x < 0 ? small : 1) / (1 + small);
    gates.decays[row] = gates.log_decays[row] < least_log_decay ? 0 : std::exp(gates.log_decays[row]);
  }
  return gates;
}

void DeltaHead::scan(float* state, float* out, Index out_step, bool gives_errors) {
  PerToken overlaps{};
  for (Index row = 0; row < rows_; ++row) {
    overlaps[row] = kernels.dot(mixed_ + row * channels, mixed_ + row * channels + shape.key_dim, shape.key_dim);
  }
  for (Index head = 0; head < shape.values_per_key(); ++head) {
    const Gates own = gates(head);
    kernels.delta_scan({.tokens = rows_,
                        .key_dim = shape.key_dim,
                        .value_dim = shape.value_dim,
                        .step = channels,
                        .queries = mixed_,
                        .keys = mixed_ + shape.key_dim,
                        .values = mixed_ + 2 * shape.key_dim + head * shape.value_dim,
                        .decays = own.decays.data(),
                        .rates = own.rates.data(),
                        .overlaps = overlaps.data(),
                        .state = state + head * matrix_size,
                        .out = out + head * shape.value_dim,
                        .out_step = out_step,
                        .gives_errors = gives_errors});
  }
  std::copy_n(window_ + rows_ * channels, history_size, state + history_start);
}

void DeltaHead::advance(Index first_row, Index rows, float* state, float* out) {
  const Index column = index * shape.values_per_key() * shape.value_dim;
  for (Index row = first_row; row < first_row + rows; row += chunk_tokens) {
    load(row, std::min(chunk_tokens, first_row + rows - row), state);
    scan(state, out + row * shape.value_width() + column, shape.value_width(), /*gives_errors=*/false);
  }
}

}  // namespace troupe::cpu
