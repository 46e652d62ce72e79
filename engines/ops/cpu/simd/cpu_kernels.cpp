#include "engines/ops/cpu/cpu_kernels.h"

#include "engines/ops/cpu/simd/delta.h"
#include "engines/ops/cpu/simd/layers.h"
#include "engines/ops/cpu/simd/pack.h"
#include "engines/ops/cpu/simd/product.h"
#include "engines/ops/cpu/simd/quantized.h"
#include "engines/ops/cpu/simd/rows.h"

namespace troupe::TROUPE_ISA {

constinit const CpuKernels kernels{
    .name = TROUPE_ISA_NAME,
    .tile_columns = tile_panels * panel_width,
    .pack = pack,
    .multiply = multiply,
    .widen = widen,
    .quantize_panel = quantize_panel,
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

}  // namespace troupe::TROUPE_ISA
