#pragma once

#include <array>

#include "engines/ops/common/delta_operands.h"
#include "engines/ops/cpu/buffer.h"
#include "engines/ops/cpu/cpu_kernels.h"

namespace troupe::cpu {

/// One key head of a gated delta net, with the value heads that it serves. It takes tokens a chunk at a time, and
/// applies the delta rule to one after another. So its result is the same bit for bit however a sequence is cut, in
/// prefill and in decoding. A thread has one at a time.
///
/// Its state is each value head's matrix in panels, and then its channels of the last inputs.
class DeltaHead {
 public:
  static constexpr Index chunk_tokens = 32;
  /// A smaller decay counts as 0, which keeps slow subnormal numbers out of the products.
  static constexpr float least_log_decay = -40;
  using PerToken = std::array<float, chunk_tokens>;

  DeltaHead(const CpuKernels& chosen, const DeltaInput& input, Index key_head);

  /// Takes `state` through some rows, and writes this head's columns of them in `out` [all rows, value_width].
  void advance(Index first_row, Index rows, float* state, float* out);

  /// Takes `state` through the chunk that was loaded. `out` is the first value head's first row.
  void scan(float* state, float* out, Index out_step, bool gives_errors);

  /// Reads a chunk, and convolves and normalises it.
  void load(Index first_row, Index rows, const float* state);

  /// The loaded chunk: for each token its query, key and values, `channels` in all.
  [[nodiscard]] const float* mixed() const { return mixed_; }
  [[nodiscard]] Convolution convolution() const;
  /// What the chunk's queries (0) or keys (1) were multiplied by.
  [[nodiscard]] const PerToken& length_factors(Index part) const { return length_factors_[part]; }

  struct Gates {
    PerToken rates;
    PerToken log_decays;
    PerToken decays;
    PerToken slopes;  ///< Of the logarithm of the decay, by its input.
  };

  /// `value_head` counts within this key head.
  [[nodiscard]] Gates gates(Index value_head) const;

  /// Calls visit(a column of qkv, the same channel here, count) for the queries, the keys and the values.
  template <class Visit>
  void for_each_part(const Visit& visit) const {
    const Index values = shape.values_per_key() * shape.value_dim;
    visit(index * shape.key_dim, Index{0}, shape.key_dim);
    visit(shape.key_width() + index * shape.key_dim, shape.key_dim, shape.key_dim);
    visit(2 * shape.key_width() + index * values, 2 * shape.key_dim, values);
  }

  const CpuKernels& kernels;
  const DeltaShape& shape;
  const Index index;
  const Index channels = shape.head_channels();
  const Index matrix_size = shape.key_dim * whole_panels(shape.value_dim);
  const Index history_start = shape.values_per_key() * matrix_size;
  const Index history_size = (shape.conv_taps - 1) * channels;

 private:
  const DeltaInput& input_;
  float* weights_;  ///< [conv_taps, channels]
  float* window_;   ///< The last inputs before the chunk, and then its own.
  float* mixed_;
  Index first_row_ = 0;
  Index rows_ = 0;
  std::array<PerToken, 2> length_factors_{};
};

}  // namespace troupe::cpu
