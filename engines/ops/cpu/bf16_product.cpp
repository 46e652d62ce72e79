#include "engines/ops/cpu/bf16_product.h"

#include <algorithm>
#include <utility>

#include "engines/ops/common/weight_rounding.h"
#include "engines/ops/cpu/product_tasks.h"

namespace troupe {
namespace {

/// A slab takes as many bytes as one in fp32.
constexpr Index max_bf16_slab = 2 * max_slab_depth;

Index pairs_in(Index count) {
  return ceil_div(count, 2);
}

std::uint16_t* as_halves(float* pairs) {
  return reinterpret_cast<std::uint16_t*>(pairs);
}

const float* as_pairs(const std::uint16_t* halves) {
  return reinterpret_cast<const float*>(halves);
}

/// Writes some rows of a left operand, whose rows are contiguous, as pairs.
void round_rows(const CpuKernels& kernels, const BlockProduct& product, Interval rows, Strided<float> pairs) {
  for (Index row = rows.begin; row < rows.end; ++row) {
    // A slab's rows are too short for the hardware to prefetch.
    if (product.a.row_step > product.depth) prefetch(product.a.data + (row + 2) * product.a.row_step, product.depth);
    kernels.narrow(product.a.data + row * product.a.row_step, product.depth,
                   as_halves(pairs.data + row * pairs.row_step));
  }
}

Strided<float> room_for_rows(const BlockProduct& product, Buffer& buffer) {
  const Index step = pairs_in(whole_panels(product.depth));
  return {.data = buffer.reserve(product.rows * step), .row_step = step};
}

/// For a block whose left operand is still in fp32.
void round_and_multiply(const CpuKernels& kernels, BlockProduct block) {
  thread_local Buffer buffer;
  if (block.a.column_step == 1) {
    const Strided<float> pairs = room_for_rows(block, buffer);
    round_rows(kernels, block, {.begin = 0, .end = block.rows}, pairs);
    block.a = {.data = pairs.data, .row_step = pairs.row_step};
  } else {
    float* const pairs = buffer.reserve(block_rows * max_slab_depth);
    kernels.pack_pairs({.data = block.a.data, .row_step = block.a.column_step}, block.depth, block.rows, pairs,
                       pairs_in(block.depth) * panel_width);
    block.a.data = pairs;
    block.a_in_panels = true;
  }
  block.depth = pairs_in(block.depth);
  kernels.multiply_bf16(block);
}

/// For a weight in bf16 with an even number of inputs, which the kernel reads where it lies.
void project_in_place(BlockProduct whole, const PackedWeight& weight) {
  const CpuKernels& kernels = *weight.kernels;
  thread_local Buffer buffer;
  const Strided<float> pairs = room_for_rows(whole, buffer);
  parallel_ranges(whole.rows, rows_prepared_together,
                  [&](Index begin, Index end) { round_rows(kernels, whole, {.begin = begin, .end = end}, pairs); });
  // From here on, the depth counts pairs.
  whole.a = {.data = pairs.data, .row_step = pairs.row_step};
  whole.b_in_rows = true;
  const Index inputs = std::exchange(whole.depth, pairs_in(whole.depth));
  const auto at = [&](Index output, Index input) { return as_pairs(weight.halves + weight.offset(output, input)); };
  for_each_packed_part(whole, kernels, [&](Interval rows, Interval columns) {
    const auto add_slab = [&](Interval slab) {
      const Panels panels{.first = at(columns.begin, slab.begin),
                          .step = whole.depth * panel_width,
                          .next = slab.end < inputs ? at(columns.begin, slab.end) : at(whole_panels(columns.end), 0)};
      for_each_block(whole, rows, columns, {.begin = slab.begin / 2, .end = slab.end / 2}, panels,
                     kernels.multiply_bf16);
    };
    for_each_slab(inputs, add_slab, max_bf16_slab);
  });
}

/// As PackedWeight::panel, with values that bf16 holds exactly.
const float* rounded_panel(const PackedWeight& weight, const WeightRounder& round, Index output, Interval inputs) {
  thread_local Buffer buffer;
  float* const rounded = buffer.reserve(inputs.size() * panel_width);
  round(weight.panel(output, inputs.begin, inputs.size(), buffer), inputs.size() * panel_width, rounded);
  return rounded;
}

bool is_in_bf16(const PackedWeight& weight) {
  return weight.halves != nullptr && !weight.fp16;
}

}  // namespace

WeightRounder::WeightRounder(const PackedWeight& weight)
    : kernels_(weight.kernels),
      nearest_(weight.data != nullptr &&
               weight_rounding::takes_nearest(
                   {weight.data, static_cast<std::size_t>(whole_panels(weight.outputs) * weight.inputs)})) {}

void WeightRounder::operator()(const float* from, Index count, float* to) const {
  if (nearest_) {
    if (to != from) std::copy_n(from, count, to);
    kernels_->round(to, count);
  } else {
    kernels_->round_weights(from, count, to);
  }
}

void project_bf16(const BlockProduct& whole, const PackedWeight& weight) {
  if (is_in_bf16(weight) && weight.inputs % 2 == 0) {
    project_in_place(whole, weight);
    return;
  }
  const WeightRounder round(weight);
  multiply_by_slab<2>(
      *weight.kernels, whole, round_and_multiply, [&](Interval inputs, Interval outputs, float* panels, Index step) {
        for (Index output = outputs.begin; output < outputs.end; output += panel_width, panels += step) {
          weight.kernels->pack_pairs({.data = rounded_panel(weight, round, output, inputs), .row_step = panel_width},
                                     inputs.size(), panel_width, panels, step);
        }
      });
}

void project_back_bf16(const BlockProduct& whole, const PackedWeight& weight) {
  const CpuKernels& kernels = *weight.kernels;
  const WeightRounder round(weight);
  const auto narrow_panel = [&](Index output, Interval inputs) {
    if (is_in_bf16(weight)) return as_pairs(weight.halves + weight.offset(output, inputs.begin));
    thread_local Buffer buffer;
    float* const pairs = buffer.reserve(pairs_in(inputs.size() * panel_width));
    kernels.narrow(rounded_panel(weight, round, output, inputs), inputs.size() * panel_width, as_halves(pairs));
    return static_cast<const float*>(pairs);
  };
  // In a panel, neighbouring outputs are already pairs, so it only remains to transpose them.
  multiply_by_slab<2>(
      kernels, whole, round_and_multiply, [&](Interval outputs, Interval inputs, float* panels, Index step) {
        for (Index output = outputs.begin; output < outputs.end; output += panel_width) {
          kernels.pack({.data = narrow_panel(output, inputs), .row_step = 1, .column_step = pairs_in(panel_width)},
                       pairs_in(std::min(panel_width, outputs.end - output)), inputs.size(),
                       panels + pairs_in(output - outputs.begin) * panel_width, step);
        }
      });
}

void multiply_bf16(const CpuKernels& kernels, const BlockProduct& whole, const Matrix& right) {
  multiply_by_slab<2>(kernels, whole, round_and_multiply,
                      [&](Interval rows, Interval columns, float* panels, Index step) {
                        kernels.pack_pairs({.data = right.row(rows.begin) + columns.begin, .row_step = right.row_step},
                                           rows.size(), columns.size(), panels, step);
                      });
}

}  // namespace troupe
