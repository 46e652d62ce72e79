#include "engines/ops/cpu/delta_backward.h"

#include <algorithm>
#include <utility>

// With S the state before a chunk, u_s the update that token s writes, and D[t, s] the decay from s to t, a reader x at
// token t gets D[t, start] S^T x + sum over s of D[t, s] (x . key_s) u_s. A query sees its own token's update, and a
// key only earlier ones. The state after the chunk is D[end, start] S + sum over s of D[end, s] key_s u_s^T.
namespace troupe::cpu {
namespace {

/// Decays and gradients below this count as 0, since subnormal numbers are slow.
constexpr float negligible = 0x1p-60F;

float unless_negligible(float value) {
  return value < negligible ? 0 : value;
}

}  // namespace

DeltaBackward::DeltaBackward(DeltaHead& head, const DeltaGradients& gradients)
    : head_(head),
      kernels_(head.kernels),
      d_(gradients),
      key_dim_(head.shape.key_dim),
      value_dim_(head.shape.value_dim) {
  constexpr Index chunk = DeltaHead::chunk_tokens;
  const Index taps = head.shape.conv_taps;
  const Index side = whole_panels(std::max({2 * chunk, key_dim_, value_dim_}));
  const std::array<std::pair<float**, Index>, 13> parts{{{&readers_, 2 * chunk * key_dim_},
                                                         {&d_readers_, 2 * chunk * key_dim_},
                                                         {&d_reads_, 2 * chunk * value_dim_},
                                                         {&overlaps_, 2 * chunk * chunk},
                                                         {&scores_, 2 * chunk * chunk},
                                                         {&decays_, chunk * chunk},
                                                         {&updates_, chunk * value_dim_},
                                                         {&d_updates_, chunk * value_dim_},
                                                         {&d_writers_, chunk * key_dim_},
                                                         {&panels_, side * side},
                                                         {&d_mixed_, chunk * head.channels},
                                                         {&d_window_, (chunk + taps) * head.channels},
                                                         {&d_weights_, taps * head.channels}}};
  Index total = 0;
  for (const auto& [part, size] : parts) total += size;
  thread_local Buffer scratch;
  float* next = scratch.reserve(total);
  for (const auto& [part, size] : parts) *part = std::exchange(next, next + size);
  std::fill_n(d_weights_, taps * head.channels, 0.0F);
}

void DeltaBackward::multiply(BlockProduct product, Strided<const float> right) const {
  product.b = panels_;
  product.b_panel_step = product.depth * panel_width;
  kernels_.pack(right, product.depth, product.columns, panels_, product.b_panel_step);
  kernels_.multiply(product);
}

void DeltaBackward::multiply_by_transposed(BlockProduct product, const float* state) const {
  product.b = panels_;
  product.b_panel_step = value_dim_ * panel_width;
  for (Index column = 0; column < value_dim_; column += panel_width) {
    kernels_.pack({.data = state + column * key_dim_, .row_step = 1, .column_step = panel_width},
                  std::min(panel_width, value_dim_ - column), key_dim_, panels_ + column * panel_width,
                  product.b_panel_step);
  }
  kernels_.multiply(product);
}

void DeltaBackward::run(Index first_row, Index rows, const float* state, const float* errors, float* d_state) {
  first_row_ = first_row;
  rows_ = rows;
  head_.load(first_row, rows, state);
  for (Index reader = 0; reader < 2 * rows; ++reader) {
    std::copy_n(head_.mixed() + reader % rows * head_.channels + reader / rows * key_dim_, key_dim_,
                readers_ + reader * key_dim_);
  }
  multiply({.rows = 2 * rows,
            .columns = rows,
            .depth = key_dim_,
            .a = {.data = readers_, .row_step = key_dim_},
            .c = overlaps_,
            .c_row_step = rows},
           {.data = readers_ + rows * key_dim_, .row_step = 1, .column_step = key_dim_});
  std::fill_n(d_mixed_, rows * head_.channels, 0.0F);
  for (Index head = 0; head < head_.shape.values_per_key(); ++head) {
    const Index matrix = head * head_.matrix_size;
    value_head_backward(head, state + matrix, errors + head * value_dim_, d_state + matrix);
  }
  inputs_backward(d_state + head_.history_start);
}

void DeltaBackward::fill_decays(const DeltaHead::Gates& gates) {
  for (Index row = 0; row < rows_; ++row) {
    const float decay = gates.decays[row];
    float* const to_row = decays_ + row * rows_;
    for (Index column = 0; column < row; ++column) to_row[column] = unless_negligible(to_row[column - rows_] * decay);
    to_row[row] = 1;
    since_start_[row] = unless_negligible(row > 0 ? since_start_[row - 1] * decay : decay);
  }
  std::copy_n(decays_ + (rows_ - 1) * rows_, rows_, until_end_.begin());
}

void DeltaBackward::mask_by_decay(const float* from, float* to) const {
  for (Index reader = 0; reader < 2 * rows_; ++reader) {
    const Index row = reader % rows_;
    const Index seen = reader < rows_ ? row + 1 : row;
    for (Index column = 0; column < rows_; ++column) {
      const Index at = reader * rows_ + column;
      to[at] = column < seen ? from[at] * decays_[row * rows_ + column] : 0;
    }
  }
}

/// Fills in `d_updates_`, and the keys' half of `d_reads_`.
void DeltaBackward::update_gradients(const DeltaHead::Gates& gates, const float* d_state) {
  BlockProduct product{.rows = rows_,
                       .columns = value_dim_,
                       .depth = key_dim_,
                       .a = {.data = readers_ + rows_ * key_dim_, .row_step = key_dim_},
                       .b = d_state,
                       .b_panel_step = key_dim_ * panel_width,
                       .c = d_updates_,
                       .c_row_step = value_dim_};
  kernels_.multiply(product);
  for (Index row = 0; row < rows_; ++row) {
    kernels_.scale(d_updates_ + row * value_dim_, until_end_[row], value_dim_, d_updates_ + row * value_dim_);
  }
  mask_by_decay(overlaps_, scores_);
  product.depth = rows_;
  product.a = {.data = scores_, .row_step = 1, .column_step = rows_};
  product.accumulate = true;
  multiply(product, {.data = d_reads_, .row_step = value_dim_});
  // Each update depends on the earlier ones through its key's prediction, so this is a back substitution.
  for (Index row = rows_ - 1; row >= 0; --row) {
    float* const d_prediction = d_reads_ + (rows_ + row) * value_dim_;
    kernels_.scale(d_updates_ + row * value_dim_, -gates.rates[row], value_dim_, d_prediction);
    for (Index earlier = 0; earlier < row; ++earlier) {
      kernels_.add_scaled(d_prediction, scores_[(rows_ + row) * rows_ + earlier], value_dim_,
                          d_updates_ + earlier * value_dim_);
    }
  }
}

/// Adds to `d_mixed_` and takes `d_state` back. Returns the gradient of the logarithm of each token's `since_start_`.
DeltaHead::PerToken DeltaBackward::query_and_key_gradients(const float* state, float* d_state) {
  const float* const keys = readers_ + rows_ * key_dim_;
  multiply({.rows = 2 * rows_,
            .columns = rows_,
            .depth = value_dim_,
            .a = {.data = d_reads_, .row_step = value_dim_},
            .c = scores_,
            .c_row_step = rows_},
           {.data = updates_, .row_step = 1, .column_step = value_dim_});
  mask_by_decay(scores_, scores_);
  for (Index reader = 0; reader < 2 * rows_; ++reader) {
    float* const d_read = d_reads_ + reader * value_dim_;
    kernels_.scale(d_read, since_start_[reader % rows_], value_dim_, d_read);
  }
  for (Index row = 0; row < rows_; ++row) {
    kernels_.scale(updates_ + row * value_dim_, until_end_[row], value_dim_, updates_ + row * value_dim_);
  }

  const auto into = [this](float* out, Index rows, Strided<const float> left, Index depth, bool accumulate) {
    return BlockProduct{.rows = rows,
                        .columns = key_dim_,
                        .depth = depth,
                        .a = left,
                        .c = out,
                        .c_row_step = key_dim_,
                        .accumulate = accumulate};
  };
  multiply_by_transposed(into(d_readers_, 2 * rows_, {d_reads_, value_dim_}, value_dim_, false), state);
  multiply(into(d_readers_, 2 * rows_, {scores_, rows_}, rows_, true), {keys, key_dim_});
  multiply_by_transposed(into(d_writers_, rows_, {updates_, value_dim_}, value_dim_, false), d_state);
  const float whole_decay = since_start_[rows_ - 1];
  DeltaHead::PerToken d_logs{};
  d_logs[rows_ - 1] =
      whole_decay * kernels_.dot(state, d_state, head_.matrix_size) + kernels_.dot(keys, d_writers_, rows_ * key_dim_);
  multiply(into(d_writers_, rows_, {scores_, 1, rows_}, 2 * rows_, true), {readers_, key_dim_});

  for (Index row = 0; row < rows_; ++row) {
    const auto pass_on = [&](Index part, const float* gradient) {
      kernels_.add(gradient, key_dim_, d_mixed_ + row * head_.channels + part * key_dim_);
      return kernels_.dot(readers_ + (part * rows_ + row) * key_dim_, gradient, key_dim_);
    };
    d_logs[row] += pass_on(0, d_readers_ + row * key_dim_);
    d_logs[row] += pass_on(1, d_readers_ + (rows_ + row) * key_dim_);
    d_logs[row] -= pass_on(1, d_writers_ + row * key_dim_);
  }

  // A gradient that only decays, as it does along a prompt in the last layer, would end in subnormal numbers.
  const bool has_faded = kernels_.dot(d_state, d_state, head_.matrix_size) < negligible * negligible;
  kernels_.scale(d_state, has_faded ? 0 : whole_decay, head_.matrix_size, d_state);
  multiply({.rows = key_dim_,
            .columns = value_dim_,
            .depth = 2 * rows_,
            .a = {.data = readers_, .row_step = 1, .column_step = key_dim_},
            .c = d_state,
            .c_row_step = panel_width,
            .c_panel_step = key_dim_ * panel_width,
            .accumulate = true},
           {.data = d_reads_, .row_step = value_dim_});
  return d_logs;
}

void DeltaBackward::value_head_backward(Index value_head, const float* state, const float* errors, float* d_state) {
  const DeltaShape& shape = head_.shape;
  const Index head = head_.index * shape.values_per_key() + value_head;
  const Index error_step = shape.values_per_key() * value_dim_;
  const DeltaHead::Gates gates = head_.gates(value_head);
  fill_decays(gates);
  for (Index row = 0; row < rows_; ++row) {
    std::copy_n(d_.out + (first_row_ + row) * shape.value_width() + head * value_dim_, value_dim_,
                d_reads_ + row * value_dim_);
    kernels_.scale(errors + row * error_step, gates.rates[row], value_dim_, updates_ + row * value_dim_);
  }
  update_gradients(gates, d_state);
  const DeltaHead::PerToken d_logs = query_and_key_gradients(state, d_state);

  float d_log_decay = 0;
  for (Index row = rows_ - 1; row >= 0; --row) {
    const float* const d_update = d_updates_ + row * value_dim_;
    const float rate = gates.rates[row];
    kernels_.scale(d_update, rate, value_dim_,
                   d_mixed_ + row * head_.channels + 2 * key_dim_ + value_head * value_dim_);
    float* const d_gates = d_.gates + (first_row_ + row) * 2 * shape.value_heads + head;
    d_gates[0] = kernels_.dot(d_update, errors + row * error_step, value_dim_) * rate * (1 - rate);
    d_log_decay += d_logs[row];
    d_gates[shape.value_heads] = d_log_decay * gates.slopes[row];
    d_.dt_bias[head] += d_gates[shape.value_heads];
    d_.a_log[head] += d_log_decay * gates.log_decays[row];
  }
}

/// Takes `d_mixed_` back through the normalisation and the convolution.
void DeltaBackward::inputs_backward(float* d_history) {
  const Index channels = head_.channels;
  for (Index reader = 0; reader < 2 * rows_; ++reader) {
    const Index part = reader / rows_;
    const float* const unit = readers_ + reader * key_dim_;
    float* const gradient = d_mixed_ + reader % rows_ * channels + part * key_dim_;
    const float along = kernels_.dot(unit, gradient, key_dim_) * (part == 0 ? static_cast<float>(key_dim_) : 1);
    kernels_.add_scaled(unit, -along, key_dim_, gradient);
    kernels_.scale(gradient, head_.length_factors(part)[reader % rows_], key_dim_, gradient);
  }
  std::fill_n(d_window_, rows_ * channels, 0.0F);
  std::copy_n(d_history, head_.history_size, d_window_ + rows_ * channels);
  kernels_.convolve_backward(head_.convolution(), d_mixed_, d_window_, d_weights_);
  std::copy_n(d_window_, head_.history_size, d_history);
  for (Index row = 0; row < rows_; ++row) {
    head_.for_each_part([&](Index column, Index channel, Index count) {
      std::copy_n(d_window_ + head_.history_size + row * channels + channel, count,
                  d_.qkv + (first_row_ + row) * head_.shape.qkv_width() + column);
    });
  }
}

void DeltaBackward::finish() const {
  const Index taps = head_.shape.conv_taps;
  head_.for_each_part([&](Index column, Index channel, Index count) {
    for (Index i = 0; i < count; ++i) {
      for (Index tap = 0; tap < taps; ++tap) {
        d_.taps[(column + i) * taps + tap] += d_weights_[tap * head_.channels + channel + i];
      }
    }
  });
}

}  // namespace troupe::cpu
