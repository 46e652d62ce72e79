#pragma once

#include <cstdint>

#include "engines/ops/common/basics.h"

/// The single-threaded inner loops of the CPU kernels. simd/ compiles them once for each instruction set.
namespace troupe {

template <class Number>
struct Strided {
  Number* data = nullptr;
  Index row_step = 0;
  Index column_step = 1;
};

/// C[rows, columns] = start + A[rows, depth] B[depth, columns]. Each entry is summed in order of depth, whatever the
/// other sizes are, so a row's result does not depend on the rows beside it.
struct BlockProduct {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Strided<const float> a;
  bool a_in_panels = false;  ///< Then `a.data` holds the transpose of A, packed.
  const float* b = nullptr;
  Index b_panel_step = 0;
  bool b_in_rows = false;  ///< For bf16: B's pairs are not yet formed, and each row of a panel lies by itself.
  float* c = nullptr;
  Index c_row_step = 0;
  Index c_panel_step = panel_width;
  bool accumulate = false;        ///< Start from C, or else from the bias, or else from zero.
  const float* bias = nullptr;    ///< One per column.
  const float* next_b = nullptr;  ///< The first panel that the caller will use next, to be prefetched.
};

/// Products are summed in slabs of at most this depth. One slab of a panel stays in the first-level cache, and its sum
/// of 8-bit times 16-bit numbers fits in 32 bits.
inline constexpr Index max_slab_depth = 320;

/// A quantised slab of a row: its levels, and then its scale.
inline constexpr Index quantized_row_floats = max_slab_depth / 2 + panel_width;

/// Rows are multiplied in blocks of at most this many, which stay in the second-level cache.
inline constexpr Index block_rows = 96;

/// The products of one key head's queries with a run of the KV cache. In a page the head has its keys as one panel
/// [head_dim, tokens], and then its values as panels [tokens, panel_width].
struct PagedProduct {
  Index rows = 0;
  Index head_dim = 0;
  Index tokens = 0;
  const void* const* pages = nullptr;  ///< The head's place in each page.
  bool bf16 = false;                   ///< The pages hold bf16, and not fp32.
  float* heads = nullptr;              ///< [rows, head_dim]
  float* scores = nullptr;
  Index score_step = 0;
};

/// RMSNorm, or LayerNorm if `layer_norm`.
struct NormRow {
  Index width = 0;
  float eps = 0;
  bool layer_norm = false;
  bool zero_centered = false;
  const float* weight = nullptr;
  const float* bias = nullptr;
};

/// Sums of exp(z) and of z * exp(z), with z = (x - max) * scale.
struct ExpSums {
  float of_exp = 0;
  float of_z_exp = 0;
};

struct AdamStep {
  float gradient_scale;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float decay;  ///< Learning rate times weight decay.
  float step_size;
  float second_correction;  ///< 1 / sqrt(1 - beta2^t).
  float eps;
};

/// A depthwise causal convolution, and then SiLU.
struct Convolution {
  Index rows = 0;
  Index width = 0;
  Index taps = 0;
  const float* window = nullptr;   ///< [taps - 1 + rows, width]
  const float* weights = nullptr;  ///< [taps, width]
};

/// One head's gated delta rule over some tokens, as DeltaInput describes it.
struct DeltaScan {
  Index tokens = 0;
  Index key_dim = 0;
  Index value_dim = 0;
  Index step = 0;  ///< From one token's query, key or value to the next's.
  const float* queries = nullptr;
  const float* keys = nullptr;
  const float* values = nullptr;
  const float* decays = nullptr;
  const float* rates = nullptr;
  const float* overlaps = nullptr;  ///< Each token's query times its key.
  float* state = nullptr;           ///< [key_dim, value_dim], packed.
  float* out = nullptr;
  Index out_step = 0;
  bool gives_errors = false;  ///< In place of the output, each value less the state's prediction of it.
};

struct CpuKernels {
  const char* name;
  /// Whether projections round both operands to bf16, and attention its keys and values. All else stays in fp32.
  bool bf16;
  Index tile_columns;  ///< A product is fastest when its columns are a multiple of this.

  /// Packs source[depth, columns], one of whose steps is 1, padding the last panel with zeros.
  void (*pack)(Strided<const float> source, Index depth, Index columns, float* panels, Index panel_step);
  void (*multiply)(const BlockProduct& product);

  /// From bf16, or from fp16. `count` is a multiple of `panel_width`.
  void (*widen)(const std::uint16_t* from, Index count, bool fp16, float* to);

  /// To the nearest bf16. `to` has room for whole panels, and gets a zero after an odd `count`.
  void (*narrow)(const float* from, Index count, std::uint16_t* to);
  /// To the nearest bf16, in place.
  void (*round)(float* x, Index count);
  /// To bf16 as `dither_factor` says. `to` may be `from`.
  void (*round_weights)(const float* from, Index count, float* to);
  /// As `pack`, for contiguous rows. Each two rows become one, of pairs of bf16 in the room of a float.
  void (*pack_pairs)(Strided<const float> source, Index depth, Index columns, float* panels, Index panel_step);
  /// The product of operands whose floats each hold a pair of bf16. Its depth counts pairs, and its sums are in fp32.
  void (*multiply_bf16)(const BlockProduct& product);

  /// scores = heads keys^T, for whole pages. Like the next, it sums exactly as `multiply` does.
  void (*score_pages)(const PagedProduct& product);
  /// heads += scores values, one token after another.
  void (*weigh_pages)(const PagedProduct& product);

  void (*quantize_panel)(const float* panel, Index depth, float* quantized);
  /// Rounds at most a slab of a row to 16 bits, in `quantized_row_floats`.
  void (*quantize_row)(const float* row, Index depth, float* quantized);
  /// The same product, where B's panels and A's rows are quantised.
  void (*multiply_quantized)(const BlockProduct& product);

  void (*normalize)(const NormRow& norm, const float* in, float* out);
  /// sum = residual + delta, out = norm(sum).
  void (*add_norm)(const NormRow& norm, const float* residual, const float* delta, float* sum, float* out);
  /// Adds to `d_sum`, and to `d_weight` unless it is null.
  void (*norm_backward)(const NormRow& norm, const float* sum, const float* d_out, float* d_sum, float* d_weight);

  /// A gated input holds `width` gates and then `width` values.
  void (*activate)(Activation kind, const float* in, Index width, float* out);
  void (*activate_backward)(Activation kind, const float* in, const float* d_out, Index width, float* d_in);

  void (*gate)(GateKind kind, const float* values, const float* gates, Index width, float* out);
  void (*gate_backward)(GateKind kind, const float* values, const float* gates, const float* d_out, Index width,
                        float* d_values, float* d_gates);

  void (*convolve)(const Convolution& conv, float* out);
  /// Adds to `d_window` and `d_weights`.
  void (*convolve_backward)(const Convolution& conv, const float* d_out, float* d_window, float* d_weights);
  void (*delta_scan)(const DeltaScan& scan);

  /// RoPE: rotates each pair (i, i + half) by the angle whose cosines and then sines are in `cos_sin`, or back if
  /// `direction` is -1. `out` may be `in`.
  void (*rotate)(const float* in, const float* cos_sin, Index half, float direction, float* out);

  float (*maximum)(const float* x, Index count);
  float (*dot)(const float* x, const float* y, Index count);
  /// y += x.
  void (*add)(const float* x, Index count, float* y);
  /// y += factor * x.
  void (*add_scaled)(const float* x, float factor, Index count, float* y);
  /// y = factor * x. `y` may be `x`.
  void (*scale)(const float* x, float factor, Index count, float* y);
  /// Also stores exp(z) in `out`, unless it is null.
  ExpSums (*exp_sums)(const float* x, Index count, float max, float scale, float* out);
  /// x = softmax(x * scale).
  void (*softmax)(float* x, Index count, float scale);
  /// Converts the gradient of a softmax's output into that of its input.
  void (*softmax_backward)(const float* probabilities, Index count, float scale, float* gradient);
  /// x = exp(z) * (constant + slope * z), with z = (x - max) * scale.
  void (*exp_times_line)(float* x, Index count, float max, float scale, float constant, float slope);

  /// Writes the new weights over the gradient.
  void (*adamw)(const AdamStep& step, Index count, const float* weight, float* gradient, float* first, float* second);
};

/// One build of the kernels.
struct InstructionSet {
  CpuKernels fp32;
  CpuKernels bf16;
};

namespace avx2 {
extern const InstructionSet kernels;
}  // namespace avx2
namespace avx512 {
extern const InstructionSet kernels;
}  // namespace avx512
namespace avx512_bf16 {
extern const InstructionSet kernels;
}  // namespace avx512_bf16

}  // namespace troupe
