#pragma once

#include "engines/ops/cpu/delta_head.h"

namespace troupe::cpu {

/// The gradients of DeltaInput's tensors and of the output, all contiguous. Those of the parameters are added to.
struct DeltaGradients {
  const float* out = nullptr;
  float* qkv = nullptr;
  float* gates = nullptr;
  float* taps = nullptr;
  float* a_log = nullptr;
  float* dt_bias = nullptr;
};

/// A DeltaHead's backward pass, in the chunked form: within a chunk, all but one triangular solve is matrix products.
/// A thread has one at a time.
class DeltaBackward {
 public:
  DeltaBackward(DeltaHead& head, const DeltaGradients& gradients);

  /// Goes back through one chunk, given the `state` before it and the `errors` that its scan gave. `d_state` turns from
  /// the gradient of the state after the chunk into that of the state before it.
  void run(Index first_row, Index rows, const float* state, const float* errors, float* d_state);

  /// Adds the convolution's gradient, once every chunk has run.
  void finish() const;

 private:
  void value_head_backward(Index value_head, const float* state, const float* errors, float* d_state);
  void fill_decays(const DeltaHead::Gates& gates);
  void mask_by_decay(const float* from, float* to) const;
  void update_gradients(const DeltaHead::Gates& gates, const float* d_state);
  [[nodiscard]] DeltaHead::PerToken query_and_key_gradients(const float* state, float* d_state);
  void inputs_backward(float* d_history);

  /// These set the product's right operand: any matrix, or the transpose of a state.
  void multiply(BlockProduct product, Strided<const float> right) const;
  void multiply_by_transposed(BlockProduct product, const float* state) const;

  DeltaHead& head_;
  const CpuKernels& kernels_;
  DeltaGradients d_;
  Index key_dim_;
  Index value_dim_;
  Index first_row_ = 0;
  Index rows_ = 0;
  DeltaHead::PerToken since_start_{};  ///< The decay from before the chunk to each token.
  DeltaHead::PerToken until_end_{};    ///< The decay from each token to the chunk's last.

  // Queries and keys both read the state: a query for the output, and a key for its prediction of the value. A matrix
  // about readers has the queries' rows and then the keys'.
  float* readers_ = nullptr;    ///< [2 rows, key_dim]
  float* d_readers_ = nullptr;  ///< [2 rows, key_dim]
  float* d_reads_ = nullptr;    ///< [2 rows, value_dim]
  float* overlaps_ = nullptr;   ///< [2 rows, rows]: each reader times each key.
  float* scores_ = nullptr;     ///< [2 rows, rows]
  float* decays_ = nullptr;     ///< [rows, rows]: from the column's token to the row's.
  float* updates_ = nullptr;    ///< [rows, value_dim]: what each token wrote under its key.
  float* d_updates_ = nullptr;  ///< [rows, value_dim]
  float* d_writers_ = nullptr;  ///< [rows, key_dim]: the gradient of the keys where they write.
  float* d_mixed_ = nullptr;
  float* d_window_ = nullptr;
  float* d_weights_ = nullptr;
  float* panels_ = nullptr;
};

}  // namespace troupe::cpu
