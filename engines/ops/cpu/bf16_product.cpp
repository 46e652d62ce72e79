#include "engines/ops/cpu/bf16_product.h"

#include <algorithm>

#include "engines/ops/cpu/product_tasks.h"

namespace troupe {
namespace {

using namespace products;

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

/// A left operand with contiguous rows, as pairs in `buffer`.
Strided<const float> rounded_rows(const CpuKernels& kernels, const BlockProduct& block, Buffer& buffer) {
  const Index step = pairs_in(whole_panels(block.depth));
  float* const pairs = buffer.reserve(block.rows * step);
  for (Index row = 0; row < block.rows; ++row) {
    kernels.narrow(block.a.data + row * block.a.row_step, block.depth, as_halves(pairs + row * step));
  }
  return {.data = pairs, .row_step = step};
}

/// For a block whose left operand is still in fp32.
void round_and_multiply(const CpuKernels& kernels, BlockProduct block) {
  thread_local Buffer buffer;
  if (block.a.column_step == 1) {
    block.a = rounded_rows(kernels, block, buffer);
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

/// A product whose right operand is put into pairs a slab at a time, by `pack(slab, columns, panels, panel step)`.
template <class Pack>
void multiply_pairing(const CpuKernels& kernels, const BlockProduct& whole, const Pack& pack) {
  for_each_part(whole.rows, whole.columns, whole.depth, [&](Range rows, Range columns) {
    thread_local Buffer buffer;
    float* const panels = buffer.reserve(max_slab_depth * whole_panels(columns.size()));
    const auto add_slab = [&](Range slab) {
      const Index step = pairs_in(slab.size()) * panel_width;
      pack(slab, columns, panels, step);
      for_each_block(whole, rows, columns, slab, {.first = panels, .step = step},
                     [&](const BlockProduct& block) { round_and_multiply(kernels, block); });
    };
    for_each_slab(whole.depth, add_slab, max_bf16_slab);
  });
}

/// For a weight in bf16 with an even number of inputs, which the kernel reads where it lies.
void project_in_place(BlockProduct whole, const PackedWeight& weight) {
  const CpuKernels& kernels = *weight.kernels;
  whole.b_in_rows = true;
  // Each narrow task of a decode step would round the same few rows again.
  thread_local Buffer buffer;
  const Strided<const float> few =
      whole.rows < block_rows ? rounded_rows(kernels, whole, buffer) : Strided<const float>();
  const auto at = [&](Index output, Index input) { return as_pairs(weight.halves + weight.offset(output, input)); };
  for_each_packed_part(whole, kernels, [&](Range rows, Range columns) {
    const auto add_slab = [&](Range slab) {
      const Panels panels{
          .first = at(columns.begin, slab.begin),
          .step = pairs_in(weight.inputs) * panel_width,
          .next = slab.end < whole.depth ? at(columns.begin, slab.end) : at(whole_panels(columns.end), 0)};
      for_each_block(whole, rows, columns, slab, panels, [&](BlockProduct block) {
        if (few.data == nullptr) {
          round_and_multiply(kernels, block);
          return;
        }
        block.a = {.data = few.data + pairs_in(slab.begin), .row_step = few.row_step};
        block.depth = pairs_in(block.depth);
        kernels.multiply_bf16(block);
      });
    };
    for_each_slab(whole.depth, add_slab, max_bf16_slab);
  });
}

bool is_in_bf16(const PackedWeight& weight) {
  return weight.halves != nullptr && !weight.fp16;
}

}  // namespace

void project_bf16(const BlockProduct& whole, const PackedWeight& weight) {
  if (is_in_bf16(weight) && weight.inputs % 2 == 0) {
    project_in_place(whole, weight);
    return;
  }
  multiply_pairing(*weight.kernels, whole, [&](Range inputs, Range outputs, float* panels, Index step) {
    thread_local Buffer buffer;
    for (Index output = outputs.begin; output < outputs.end; output += panel_width, panels += step) {
      weight.kernels->pack_pairs(
          {.data = weight.panel(output, inputs.begin, inputs.size(), buffer), .row_step = panel_width}, inputs.size(),
          panel_width, panels, step);
    }
  });
}

void project_back_bf16(const BlockProduct& whole, const PackedWeight& weight) {
  const CpuKernels& kernels = *weight.kernels;
  const auto rounded_panel = [&](Index output, Range inputs) {
    if (is_in_bf16(weight)) return as_pairs(weight.halves + weight.offset(output, inputs.begin));
    thread_local Buffer wide;
    thread_local Buffer buffer;
    float* const pairs = buffer.reserve(pairs_in(inputs.size() * panel_width));
    kernels.narrow(weight.panel(output, inputs.begin, inputs.size(), wide), inputs.size() * panel_width,
                   as_halves(pairs));
    return static_cast<const float*>(pairs);
  };
  // In a panel, neighbouring outputs are already pairs, so it only remains to transpose them.
  multiply_pairing(kernels, whole, [&](Range outputs, Range inputs, float* panels, Index step) {
    for (Index output = outputs.begin; output < outputs.end; output += panel_width) {
      kernels.pack({.data = rounded_panel(output, inputs), .row_step = 1, .column_step = pairs_in(panel_width)},
                   pairs_in(std::min(panel_width, outputs.end - output)), inputs.size(),
                   panels + pairs_in(output - outputs.begin) * panel_width, step);
    }
  });
}

void multiply_bf16(const CpuKernels& kernels, const BlockProduct& whole, const Matrix& right) {
  multiply_pairing(kernels, whole, [&](Range rows, Range columns, float* panels, Index step) {
    kernels.pack_pairs({.data = right.row(rows.begin) + columns.begin, .row_step = right.row_step}, rows.size(),
                       columns.size(), panels, step);
  });
}

}  // namespace troupe
