#include "engines/kernels/matrix_product.h"

#include <algorithm>

#include "engines/kernels/cores.h"

namespace troupe {
namespace {

constexpr Index max_task_columns = 1024;
/// Multiply-adds that are not worth waking another core for.
constexpr Index min_task_work = Index{1} << 17;

Index slab_depth(Index depth) {
  return ceil_div(depth, ceil_div(depth, max_slab_depth));
}

/// A quantised panel has a scale for each column, and then each pair of rows as the two 8-bit levels of each column.
Index panel_floats(Index depth, bool quantized) {
  return quantized ? panel_width + ceil_div(depth, 2) * 2 * panel_width / Index{sizeof(float)} : depth * panel_width;
}

struct Range {
  Index begin;
  Index end;

  [[nodiscard]] Index size() const { return end - begin; }
};

/// Part `index` of `parts` nearly equal runs of whole panels.
Range part_of(Index size, Index parts, Index index) {
  const Index panels = ceil_div(size, panel_width);
  return {.begin = panels * index / parts * panel_width,
          .end = std::min(size, panels * (index + 1) / parts * panel_width)};
}

struct Grid {
  Index row_parts = 1;
  Index column_parts = 1;
};

/// Every task packs its own share of both sides, so tasks are few, nearly square and a multiple of the threads.
Grid plan_tasks(Index rows, Index columns, Index depth) {
  Grid grid{.column_parts = ceil_div(columns, max_task_columns)};
  const Index threads = std::clamp<Index>(rows * columns * depth / min_task_work, 1, core_share());
  for (Index tasks = grid.column_parts; tasks % threads != 0 && tasks < 8 * threads;) {
    ++(rows / grid.row_parts > columns / grid.column_parts ? grid.row_parts : grid.column_parts);
    tasks = grid.row_parts * grid.column_parts;
  }
  return grid;
}

/// Runs task(rows, columns) over the grid's parts that are not empty.
template <class Task>
void for_each_part(const Grid& grid, Index rows, Index columns, const Task& task) {
  parallel_for(grid.row_parts * grid.column_parts, [&](Index index) {
    const Range row_range = part_of(rows, grid.row_parts, index / grid.column_parts);
    const Range column_range = part_of(columns, grid.column_parts, index % grid.column_parts);
    if (row_range.size() > 0 && column_range.size() > 0) task(row_range, column_range);
  });
}

/// Makes a block of the left side compact, where that pays or is needed.
void gather_left(const Routines& routines, BlockProduct& block) {
  thread_local Buffer buffer;
  float* const compact = buffer.reserve(block_rows * max_slab_depth);
  if (block.a.column_step != 1) {
    routines.pack({.data = block.a.data, .row_step = block.a.column_step}, block.depth, block.rows, compact);
    block.a.data = compact;
    block.a_in_panels = true;
  } else if (block.rows == block_rows) {
    for (Index row = 0; row < block.rows; ++row) {
      std::copy_n(block.a.data + row * block.a.row_step, block.depth, compact + row * block.depth);
    }
    block.a = {.data = compact, .row_step = block.depth};
  }
}

/// Adds one slab's part of the product to a task's part of the result.
struct SlabProduct {
  const Routines& routines;
  const MatrixView& left;
  const ProductOutput& out;
  Index out_columns;
  bool quantized = false;

  void operator()(Range rows, Range columns, Range slab, const float* panels, const float* next_panels) const {
    for (Index row = rows.begin; row < rows.end; row += block_rows) {
      BlockProduct block{.rows = std::min(block_rows, rows.end - row),
                         .columns = columns.size(),
                         .depth = slab.size(),
                         .a = left.from(row, slab.begin),
                         .b = panels,
                         .b_panel_step = panel_floats(slab.size(), quantized),
                         .c = out.data + row * out_columns + columns.begin,
                         .c_row_step = out_columns,
                         .accumulate = out.accumulate || slab.begin > 0,
                         .bias = out.bias != nullptr ? out.bias + columns.begin : nullptr,
                         .next_b = row + block_rows < rows.end ? panels : next_panels};
      if (quantized) {
        routines.multiply_quantized(block);
      } else {
        gather_left(routines, block);
        routines.multiply(block);
      }
    }
  }
};

template <class Body>
void for_each_slab(Index depth, const Body& body) {
  const Index step = slab_depth(depth);
  for (Index k = 0; k < depth; k += step) body(Range{.begin = k, .end = std::min(depth, k + step)});
}

}  // namespace

PackedMatrix::PackedMatrix(const Routines& routines, Index depth, Index columns, bool is_quantized)
    : routines_(&routines), depth_(depth), columns_(columns), is_quantized_(is_quantized) {
  const Index last_slab = (depth - 1) / slab_depth(depth) * slab_depth(depth);
  values_.reserve(offset(last_slab, whole_panels(columns)));
}

template <class Fill>
void PackedMatrix::fill_panels(const Fill& fill) {
  parallel_ranges(columns_, 8 * panel_width, [&](Index begin, Index end) {
    for_each_slab(depth_,
                  [&](Range slab) { fill(slab, begin, end - begin, values_.data() + offset(slab.begin, begin)); });
  });
}

PackedMatrix::PackedMatrix(const Routines& routines, const MatrixView& source)
    : PackedMatrix(routines, source.rows, source.columns, /*is_quantized=*/false) {
  fill_panels([&](Range slab, Index first, Index columns, float* out) {
    routines.pack(source.from(slab.begin, first), slab.size(), columns, out);
  });
}

PackedMatrix PackedMatrix::quantized() const {
  PackedMatrix copy(*routines_, depth_, columns_, /*is_quantized=*/true);
  copy.fill_panels([&](Range slab, Index first, Index columns, float* out) {
    for (Index column = first; column < first + columns;
         column += panel_width, out += panel_floats(slab.size(), true)) {
      routines_->quantize_panel(panels(slab.begin, column), slab.size(), out);
    }
  });
  return copy;
}

Index PackedMatrix::offset(Index k, Index column) const {
  const Index full = slab_depth(depth_);
  return k / full * ceil_div(columns_, panel_width) * panel_floats(full, is_quantized_) +
         column / panel_width * panel_floats(std::min(full, depth_ - k), is_quantized_);
}

void PackedMatrix::copy_column(Index column, float* out) const {
  const Index lane = column % panel_width;
  for_each_slab(depth_, [&](Range slab) {
    const float* const panel = panels(slab.begin, column - lane);
    for (Index k = 0; k < slab.size(); ++k) out[slab.begin + k] = panel[k * panel_width + lane];
  });
}

void multiply(const Routines& routines, const MatrixView& left, const MatrixView& right, const ProductOutput& out) {
  const SlabProduct add_slab{.routines = routines, .left = left, .out = out, .out_columns = right.columns};
  const Grid grid = plan_tasks(left.rows, right.columns, right.rows);
  for_each_part(grid, left.rows, right.columns, [&](Range rows, Range columns) {
    thread_local Buffer buffer;
    float* const panels = buffer.reserve(max_slab_depth * whole_panels(columns.size()));
    for_each_slab(right.rows, [&](Range slab) {
      routines.pack(right.from(slab.begin, columns.begin), slab.size(), columns.size(), panels);
      add_slab(rows, columns, slab, panels, nullptr);
    });
  });
}

void multiply(const MatrixView& left, const PackedMatrix& right, const ProductOutput& out) {
  const SlabProduct add_slab{.routines = right.routines(),
                             .left = left,
                             .out = out,
                             .out_columns = right.columns(),
                             .quantized = right.is_quantized()};
  // Few rows wait for the weights to arrive from memory, so they count as more work than their arithmetic.
  const Grid grid = plan_tasks(std::max<Index>(left.rows, 8), right.columns(), right.depth());
  for_each_part(grid, left.rows, right.columns(), [&](Range rows, Range columns) {
    for_each_slab(right.depth(), [&](Range slab) {
      const float* const next = slab.end < right.depth() ? right.panels(slab.end, columns.begin) : nullptr;
      add_slab(rows, columns, slab, right.panels(slab.begin, columns.begin), next);
    });
  });
}

}  // namespace troupe
