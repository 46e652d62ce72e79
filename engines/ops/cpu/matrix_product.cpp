#include "engines/ops/cpu/matrix_product.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "engines/ops/cpu/thread_pool.h"

namespace troupe {
namespace {

constexpr Index max_task_columns = 1024;
/// A task with fewer multiply-adds is not worth waking another core for.
constexpr Index min_task_work = Index{1} << 17;

Index slab_depth(Index depth) {
  return whole_panels(ceil_div(depth, ceil_div(depth, max_slab_depth)));
}

struct Range {
  Index begin;
  Index end;

  [[nodiscard]] Index size() const { return end - begin; }
};

/// Part `index` of `parts` nearly equal runs, which do not split the widest tile.
Range part_of(Index size, Index parts, Index index) {
  constexpr Index unit = 2 * panel_width;
  const Index units = ceil_div(size, unit);
  return {.begin = units * index / parts * unit, .end = std::min(size, units * (index + 1) / parts * unit)};
}

struct Grid {
  Index row_parts = 1;
  Index column_parts = 1;
};

Index useful_threads(Index rows, Index columns, Index depth) {
  // With few rows a product is bound by memory bandwidth, so it counts as more work than its arithmetic.
  return std::clamp<Index>(std::max<Index>(rows, 8) * columns * depth / min_task_work, 1, core_share());
}

/// Every task packs its own part of both operands, so tasks are few, nearly square and a multiple of the threads.
Grid plan_tasks(Index rows, Index columns, Index depth) {
  Grid grid{.column_parts = ceil_div(columns, max_task_columns)};
  const Index threads = useful_threads(rows, columns, depth);
  for (Index tasks = grid.column_parts; tasks % threads != 0 && tasks < 8 * threads;) {
    ++(rows / grid.row_parts > columns / grid.column_parts ? grid.row_parts : grid.column_parts);
    tasks = grid.row_parts * grid.column_parts;
  }
  return grid;
}

/// Runs task(rows, columns) over parts of a product's result.
template <class Task>
void for_each_part(Index rows, Index columns, Index depth, const Task& task) {
  const Grid grid = plan_tasks(rows, columns, depth);
  parallel_for(grid.row_parts * grid.column_parts, [&](Index index) {
    const Range row_range = part_of(rows, grid.row_parts, index / grid.column_parts);
    const Range column_range = part_of(columns, grid.column_parts, index % grid.column_parts);
    if (row_range.size() > 0 && column_range.size() > 0) task(row_range, column_range);
  });
}

/// As for_each_part, for a right operand that is packed already. Small tasks then cost nothing extra, and a faster core
/// takes more of them.
template <class Task>
void for_each_small_part(Index rows, Index columns, Index depth, const Task& task) {
  constexpr Index min_tasks_per_thread = 4;
  const Index blocks = ceil_div(rows, block_rows);
  const Index column_parts = std::max(ceil_div(columns, max_task_columns),
                                      ceil_div(min_tasks_per_thread * useful_threads(rows, columns, depth), blocks));
  parallel_for(blocks * column_parts, [&](Index index) {
    const Index row = index % blocks * block_rows;
    const Range column_range = part_of(columns, column_parts, index / blocks);
    if (column_range.size() > 0) task(Range{.begin = row, .end = std::min(rows, row + block_rows)}, column_range);
  });
}

/// Runs task(columns) on each `width` columns of a product's result. A thread takes a run of them in order, so that it
/// can prefetch. Then it steals from the next thread's run, since cores seldom keep the same pace.
template <class Task>
void for_each_strip(Index rows, Index columns, Index depth, Index width, const Task& task) {
  constexpr Index max_runs = 64;
  struct alignas(64) Run {
    std::atomic<Index> taken;
  };
  std::array<Run, max_runs> runs{};
  const Index count = std::min(useful_threads(rows, columns, depth), max_runs);
  parallel_for(count, [&](Index own) {
    for (const Index run : {own, (own + 1) % count}) {
      const Range part = part_of(columns, count, run);
      const auto take = [&] { return part.begin + runs[run].taken.fetch_add(width); };
      for (Index first = take(); first < part.end; first = take()) {
        task(Range{.begin = first, .end = std::min(first + width, part.end)});
      }
    }
  });
}

template <class Body>
void for_each_slab(Index depth, const Body& body) {
  const Index step = slab_depth(depth);
  for (Index k = 0; k < depth; k += step) body(Range{.begin = k, .end = std::min(depth, k + step)});
}

/// One slab of the right operand, for a task's columns.
struct Panels {
  const float* first;
  Index step;
  const float* next = nullptr;  ///< The panels that the task will use next.
};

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

/// Calls `multiply` to add one slab's contribution to a task's part of `whole`, a block of rows at a time.
template <class Multiply>
void for_each_block(const BlockProduct& whole, Range rows, Range columns, Range slab, const Panels& panels,
                    const Multiply& multiply) {
  BlockProduct block = whole;
  block.columns = columns.size();
  block.depth = slab.size();
  block.b = panels.first;
  block.b_panel_step = panels.step;
  block.accumulate = whole.accumulate || slab.begin > 0;
  if (whole.bias != nullptr) block.bias += columns.begin;
  for (Index row = rows.begin; row < rows.end; row += block_rows) {
    block.rows = std::min(block_rows, rows.end - row);
    block.a.data = whole.a.data + row * whole.a.row_step + slab.begin * whole.a.column_step;
    block.c = whole.c + row * whole.c_row_step + columns.begin / panel_width * whole.c_panel_step;
    block.next_b = row + block_rows < rows.end ? panels.first : panels.next;
    multiply(block);
  }
}

/// A product whose right operand is packed a slab at a time, by `pack(slab, columns, panels, panel step)`.
template <class Pack>
void multiply_packing(const CpuKernels& kernels, const BlockProduct& whole, const Pack& pack) {
  for_each_part(whole.rows, whole.columns, whole.depth, [&](Range rows, Range columns) {
    thread_local Buffer buffer;
    float* const panels = buffer.reserve(max_slab_depth * whole_panels(columns.size()));
    for_each_slab(whole.depth, [&](Range slab) {
      const Index step = slab.size() * panel_width;
      pack(slab, columns, panels, step);
      for_each_block(whole, rows, columns, slab, {.first = panels, .step = step},
                     [&](const BlockProduct& block) { multiply_floats(kernels, block); });
    });
  });
}

/// out = left * B, where the caller sets B.
BlockProduct dense_product(const Matrix& left, const float* bias, const Matrix& out, Into into) {
  return {.rows = left.rows,
          .columns = out.columns,
          .depth = left.columns,
          .a = {.data = left.data, .row_step = left.row_step},
          .c = out.data,
          .c_row_step = out.row_step,
          .accumulate = into == Into::add,
          .bias = bias};
}

/// As project, for a weight in 16 bits. Each part of it is widened into the cache just before it is used.
void project_widening(const BlockProduct& whole, const PackedWeight& weight) {
  const auto widen = [&](Range slab, Range columns, float* panels, Index step) {
    for (Index output = columns.begin; output < columns.end; output += panel_width, panels += step) {
      weight.kernels->widen(weight.halves + weight.offset(output, slab.begin), slab.size() * panel_width, weight.fp16,
                            panels);
    }
  };
  if (whole.rows >= block_rows) {
    multiply_packing(*weight.kernels, whole, widen);
    return;
  }
  for_each_strip(whole.rows, whole.columns, whole.depth, weight.kernels->tile_columns, [&](Range columns) {
    thread_local Buffer buffer;
    float* const panels = buffer.reserve(max_slab_depth * weight.kernels->tile_columns);
    for_each_slab(whole.depth, [&](Range slab) {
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
  if (weight.halves != nullptr) {
    project_widening(whole, weight);
    return;
  }
  const auto project_part = [&](Range rows, Range columns) {
    for_each_slab(whole.depth, [&](Range slab) {
      const Panels panels{.first = weight.at(columns.begin, slab.begin),
                          .step = weight.inputs * panel_width,
                          .next = slab.end < whole.depth ? weight.at(columns.begin, slab.end)
                                                         : weight.at(whole_panels(columns.end), 0)};
      for_each_block(whole, rows, columns, slab, panels,
                     [&](const BlockProduct& block) { multiply_floats(*weight.kernels, block); });
    });
  };
  if (whole.rows < block_rows) {
    // A few rows fit in the cache, so the weights can be read in their order in memory.
    for_each_strip(whole.rows, whole.columns, whole.depth, weight.kernels->tile_columns,
                   [&](Range columns) { project_part({.begin = 0, .end = whole.rows}, columns); });
  } else {
    for_each_small_part(whole.rows, whole.columns, whole.depth, project_part);
  }
}

void project_back(const Matrix& d_out, const PackedWeight& weight, const Matrix& d_input, Into into) {
  multiply_packing(*weight.kernels, dense_product(d_out, nullptr, d_input, into),
                   [&](Range outputs, Range inputs, float* panels, Index step) {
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
  multiply_packing(*gradient.kernels, transposed, [&](Range tokens, Range outputs, float* panels, Index step) {
    gradient.kernels->pack(
        {.data = d_out.data + tokens.begin * d_out.row_step + outputs.begin, .row_step = d_out.row_step}, tokens.size(),
        outputs.size(), panels, step);
  });
}

// A quantised panel has its scales, and then a byte for each weight.
QuantizedWeight::QuantizedWeight(const PackedWeight& weight)
    : kernels_(weight.kernels),
      outputs_(weight.outputs),
      slab_depth_(slab_depth(weight.inputs)),
      panel_floats_(panel_width + slab_depth_ * panel_width / Index{sizeof(float)}) {
  values_.reserve(ceil_div(weight.inputs, slab_depth_) * ceil_div(outputs_, panel_width) * panel_floats_);
  parallel_ranges(outputs_, panel_width, [&](Index output, Index) {
    for_each_slab(weight.inputs, [&](Range slab) {
      thread_local Buffer buffer;
      kernels_->quantize_panel(weight.panel(output, slab.begin, slab.size(), buffer), slab.size(),
                               panels(output, slab.begin));
    });
  });
}

float* QuantizedWeight::panels(Index output, Index input) const {
  return values_.data() +
         (input / slab_depth_ * ceil_div(outputs_, panel_width) + output / panel_width) * panel_floats_;
}

void QuantizedWeight::project(const Matrix& input, const float* bias, const Matrix& out, Index first_output) const {
  const BlockProduct whole = dense_product(input, bias, out, Into::replace);
  for_each_part(whole.rows, whole.columns, whole.depth, [&](Range rows, Range columns) {
    for_each_slab(whole.depth, [&](Range slab) {
      const Index output = first_output + columns.begin;
      const Panels slab_panels{.first = panels(output, slab.begin),
                               .step = panel_floats_,
                               .next = slab.end < whole.depth ? panels(output, slab.end) : nullptr};
      for_each_block(whole, rows, columns, slab, slab_panels, kernels_->multiply_quantized);
    });
  });
}

}  // namespace troupe
