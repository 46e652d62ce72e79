#include "engines/ops/cpu/matrix_product.h"

#include <algorithm>

#include "engines/ops/cpu/bf16_product.h"
#include "engines/ops/cpu/product_tasks.h"

namespace troupe {
namespace {

/// Makes a block of the left operand compact, where that pays or is needed, and multiplies.
void multiply_floats(const CpuKernels& kernels, BlockProduct block) {
  thread_local Buffer buffer;
  if (block.a.column_step != 1) {
    float* const compact = buffer.reserve(block_rows * max_slab_depth);
    kernels.pack({.data = block.a.data, .row_step = block.a.column_step}, block.depth, block.rows, compact,
                 block.depth * panel_width);
    block.a.data = compact;
    block.a_in_panels = true;
  } else if (block.rows == block_rows) {
    float* const compact = buffer.reserve(block_rows * max_slab_depth);
    for (Index row = 0; row < block.rows; ++row) {
      std::copy_n(block.a.data + row * block.a.row_step, block.depth, compact + row * block.depth);
    }
    block.a = {.data = compact, .row_step = block.depth};
  }
  kernels.multiply(block);
}

/// As project, for a weight in 16 bits. Each part of it is widened into the cache just before it is used.
void project_widening(const BlockProduct& whole, const PackedWeight& weight) {
  const auto widen = [&](Interval slab, Interval columns, float* panels, Index step) {
    for (Index output = columns.begin; output < columns.end; output += panel_width, panels += step) {
      weight.kernels->widen(weight.halves + weight.offset(output, slab.begin), slab.size() * panel_width, weight.fp16,
                            panels);
    }
  };
  if (whole.rows >= block_rows) {
    multiply_by_slab<1>(*weight.kernels, whole, multiply_floats, widen);
    return;
  }
  for_each_strip(whole.rows, whole.columns, whole.depth, weight.kernels->tile_columns, [&](Interval columns) {
    thread_local Buffer buffer;
    float* const panels = buffer.reserve(max_slab_depth * weight.kernels->tile_columns);
    for_each_slab(whole.depth, [&](Interval slab) {
      const Index step = slab.size() * panel_width;
      widen(slab, columns, panels, step);
      const auto* const next = reinterpret_cast<const float*>(weight.halves + weight.offset(columns.begin, slab.end));
      for_each_block(whole, {.begin = 0, .end = whole.rows}, columns, slab,
                     {.first = panels, .step = step, .next = next},
                     [&](const BlockProduct& block) { multiply_floats(*weight.kernels, block); });
    });
  });
}

}  // namespace

const float* PackedWeight::panel(Index output, Index input, Index count, Buffer& buffer) const {
  if (halves == nullptr) return at(output, input);
  float* const wide = buffer.reserve(count * panel_width);
  kernels->widen(halves + offset(output, input), count * panel_width, fp16, wide);
  return wide;
}

PackedWeight PackedWeight::some_outputs(Index first, Index count) const {
  PackedWeight some = *this;
  some.outputs = count;
  if (halves != nullptr) some.halves += first * inputs;
  if (data != nullptr) some.data += first * inputs;
  return some;
}

void pack_weight(const Matrix& dense, const PackedWeight& packed) {
  parallel_ranges(packed.outputs, 8 * panel_width, [&](Index begin, Index end) {
    packed.kernels->pack({.data = dense.data + begin * dense.row_step, .row_step = 1, .column_step = dense.row_step},
                         packed.inputs, end - begin, packed.at(begin, 0), packed.inputs * panel_width);
  });
}

void project(const Matrix& input, const PackedWeight& weight, const float* bias, const Matrix& out, Into into) {
  const BlockProduct whole = dense_product(input, bias, out, into);
  if (weight.kernels->bf16) {
    project_bf16(whole, weight);
    return;
  }
  if (weight.halves != nullptr) {
    project_widening(whole, weight);
    return;
  }
  for_each_packed_part(whole, *weight.kernels, [&](Interval rows, Interval columns) {
    for_each_slab(whole.depth, [&](Interval slab) {
      const Panels panels{.first = weight.at(columns.begin, slab.begin),
                          .step = weight.inputs * panel_width,
                          .next = slab.end < whole.depth ? weight.at(columns.begin, slab.end)
                                                         : weight.at(whole_panels(columns.end), 0)};
      for_each_block(whole, rows, columns, slab, panels,
                     [&](const BlockProduct& block) { multiply_floats(*weight.kernels, block); });
    });
  });
}

void project_back(const Matrix& d_out, const PackedWeight& weight, const Matrix& d_input, Into into) {
  const BlockProduct whole = dense_product(d_out, nullptr, d_input, into);
  if (weight.kernels->bf16) {
    project_back_bf16(whole, weight);
    return;
  }
  multiply_by_slab<1>(*weight.kernels, whole, multiply_floats,
                      [&](Interval outputs, Interval inputs, float* panels, Index step) {
                        thread_local Buffer buffer;
                        for (Index output = outputs.begin; output < outputs.end; output += panel_width) {
                          weight.kernels->pack({.data = weight.panel(output, inputs.begin, inputs.size(), buffer),
                                                .row_step = 1,
                                                .column_step = panel_width},
                                               std::min(panel_width, outputs.end - output), inputs.size(),
                                               panels + (output - outputs.begin) * panel_width, step);
                        }
                      });
}

void add_weight_gradient(const Matrix& d_out, const Matrix& input, const PackedWeight& gradient) {
  const BlockProduct transposed{.rows = gradient.inputs,
                                .columns = gradient.outputs,
                                .depth = input.rows,
                                .a = {.data = input.data, .row_step = 1, .column_step = input.row_step},
                                .c = gradient.data,
                                .c_row_step = panel_width,
                                .c_panel_step = gradient.inputs * panel_width,
                                .accumulate = true};
  if (gradient.kernels->bf16) {
    multiply_bf16(*gradient.kernels, transposed, d_out);
    return;
  }
  multiply_by_slab<1>(*gradient.kernels, transposed, multiply_floats,
                      [&](Interval tokens, Interval outputs, float* panels, Index step) {
                        gradient.kernels->pack({.data = d_out.data + tokens.begin * d_out.row_step + outputs.begin,
                                                .row_step = d_out.row_step},
                                               tokens.size(), outputs.size(), panels, step);
                      });
}

}  // namespace troupe
