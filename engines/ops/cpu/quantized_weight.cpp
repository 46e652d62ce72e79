#include "engines/ops/cpu/quantized_weight.h"

#include "engines/ops/cpu/product_tasks.h"

namespace troupe {

// A slab of a quantised panel has its scales, and then a byte for each weight.
QuantizedWeight::QuantizedWeight(const PackedWeight& weight)
    : kernels_(weight.kernels),
      slab_depth_(slab_depth(weight.inputs)),
      slabs_(ceil_div(weight.inputs, slab_depth_)),
      panel_floats_(panel_width + slab_depth_ * panel_width / Index{sizeof(float)}) {
  values_.reserve(slabs_ * ceil_div(weight.outputs, panel_width) * panel_floats_);
  parallel_ranges(weight.outputs, panel_width, [&](Index output, Index) {
    for_each_slab(weight.inputs, [&](Interval slab) {
      thread_local Buffer buffer;
      kernels_->quantize_panel(weight.panel(output, slab.begin, slab.size(), buffer), slab.size(),
                               panel(output, slab.begin));
    });
  });
}

float* QuantizedWeight::panel(Index output, Index input) const {
  return values_.data() + (output / panel_width * slabs_ + input / slab_depth_) * panel_floats_;
}

void QuantizedWeight::project(const Matrix& input, const float* bias, const Matrix& out, Index first_output) const {
  thread_local Buffer buffer;
  float* const levels = buffer.reserve(slabs_ * input.rows * quantized_row_floats);
  const auto rows_of = [&](Interval slab) {
    return levels + slab.begin / slab_depth_ * input.rows * quantized_row_floats;
  };
  parallel_ranges(input.rows, rows_prepared_together, [&](Index begin, Index end) {
    for_each_slab(input.columns, [&](Interval slab) {
      for (Index row = begin; row < end; ++row) {
        kernels_->quantize_row(input.row(row) + slab.begin, slab.size(), rows_of(slab) + row * quantized_row_floats);
      }
    });
  });
  const BlockProduct whole = dense_product(input, bias, out, Into::replace);
  for_each_packed_part(whole, *kernels_, [&](Interval rows, Interval columns) {
    for_each_slab(whole.depth, [&](Interval slab) {
      const Index output = first_output + columns.begin;
      const Panels panels{.first = panel(output, slab.begin),
                          .step = slabs_ * panel_floats_,
                          .next = slab.end < whole.depth ? panel(output, slab.end)
                                                         : panel(first_output + whole_panels(columns.end), 0)};
      BlockProduct of_slab = whole;
      of_slab.a = {.data = rows_of(slab), .row_step = quantized_row_floats, .column_step = 0};
      for_each_block(of_slab, rows, columns, slab, panels, kernels_->multiply_quantized);
    });
  });
}

}  // namespace troupe
