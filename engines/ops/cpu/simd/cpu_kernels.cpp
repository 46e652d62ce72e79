#include "engines/ops/cpu/cpu_kernels.h"

#include "engines/ops/cpu/simd/bf16.h"
#include "engines/ops/cpu/simd/delta.h"
#include "engines/ops/cpu/simd/layers.h"
#include "engines/ops/cpu/simd/pack.h"
#include "engines/ops/cpu/simd/paged.h"
#include "engines/ops/cpu/simd/product.h"
#include "engines/ops/cpu/simd/quantized.h"
#include "engines/ops/cpu/simd/rows.h"

namespace troupe::TROUPE_ISA {
namespace {

constexpr CpuKernels table(bool bf16) noexcept {
  return {
      .name = TROUPE_ISA_NAME,
      .bf16 = bf16,
      .tile_columns = tile_panels * panel_width,
      .pack = pack,
      .multiply = multiply,
      .widen = widen,
      .narrow = narrow,
      .round = round_in_place,
      .round_weights = round_weights,
      .pack_pairs = pack_pairs,
      .multiply_bf16 = multiply_bf16,
      .score_pages = score_pages,
      .weigh_pages = weigh_pages,
      .quantize_panel = quantize_panel,
      .quantize_row = quantize_row,
      .multiply_quantized = multiply_quantized,
      .normalize = normalize,
      .add_norm = add_norm,
      .norm_backward = norm_backward,
      .activate = activate,
      .activate_backward = activate_backward,
      .gate = gate,
      .gate_backward = gate_backward,
      .convolve = convolve,
      .convolve_backward = convolve_backward,
      .delta_scan = delta_scan,
      .rotate = rotate,
      .maximum = maximum,
      .dot = dot,
      .add = add,
      .add_scaled = add_scaled,
      .scale = multiply_by,
      .exp_sums = exp_sums,
      .softmax = softmax,
      .softmax_backward = softmax_backward,
      .exp_times_line = exp_times_line,
      .adamw = adamw,
  };
}

}  // namespace

constinit const InstructionSet kernels{.fp32 = table(false), .bf16 = table(true)};

}  // namespace troupe::TROUPE_ISA
