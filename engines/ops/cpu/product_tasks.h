#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "engines/ops/cpu/matrix_product.h"
#include "engines/ops/cpu/thread_pool.h"

/// How a matrix product is cut into tasks for the threads, and into slabs and blocks for the caches.
namespace troupe {

inline constexpr Index max_task_columns = 1024;
/// A task with fewer multiply-adds is not worth waking another core for.
inline constexpr Index min_task_work = Index{1} << 17;

/// A task that converts a left operand takes this many rows.
inline constexpr Index rows_prepared_together = 48;

inline Index slab_depth(Index depth, Index most = max_slab_depth) {
  return whole_panels(ceil_div(depth, ceil_div(depth, most)));
}

struct Interval {
  Index begin;
  Index end;

  [[nodiscard]] Index size() const { return end - begin; }
};

/// Part `index` of `parts` nearly equal runs, which do not split the widest tile.
inline Interval part_of(Index size, Index parts, Index index) {
  constexpr Index unit = 2 * panel_width;
  const Index units = ceil_div(size, unit);
  return {.begin = units * index / parts * unit, .end = std::min(size, units * (index + 1) / parts * unit)};
}

struct Grid {
  Index row_parts = 1;
  Index column_parts = 1;
};

inline Index useful_threads(Index rows, Index columns, Index depth) {
  // With few rows a product is bound by memory bandwidth, so it counts as more work than its arithmetic.
  return std::clamp<Index>(std::max<Index>(rows, 8) * columns * depth / min_task_work, 1, core_share());
}

/// Every task packs its own part of both operands, so tasks are few, nearly square and a multiple of the threads.
inline Grid plan_tasks(Index rows, Index columns, Index depth) {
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
    const Interval row_range = part_of(rows, grid.row_parts, index / grid.column_parts);
    const Interval column_range = part_of(columns, grid.column_parts, index % grid.column_parts);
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
    const Interval column_range = part_of(columns, column_parts, index / blocks);
    if (column_range.size() > 0) task(Interval{.begin = row, .end = std::min(rows, row + block_rows)}, column_range);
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
      const Interval part = part_of(columns, count, run);
      const auto take = [&] { return part.begin + runs[run].taken.fetch_add(width); };
      for (Index first = take(); first < part.end; first = take()) {
        task(Interval{.begin = first, .end = std::min(first + width, part.end)});
      }
    }
  });
}

template <class Body>
void for_each_slab(Index depth, const Body& body, Index most = max_slab_depth) {
  const Index step = slab_depth(depth, most);
  for (Index k = 0; k < depth; k += step) body(Interval{.begin = k, .end = std::min(depth, k + step)});
}

/// One slab of the right operand, for a task's columns.
struct Panels {
  const float* first;
  Index step;
  const float* next = nullptr;  ///< The panels that the task will use next.
};

/// Calls `multiply` to add one slab's contribution to a task's part of `whole`, a block of rows at a time.
template <class Multiply>
void for_each_block(const BlockProduct& whole, Interval rows, Interval columns, Interval slab, const Panels& panels,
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

/// A product whose right operand is packed a slab at a time, by `pack(slab, columns, panels, panel step)`, with
/// `PerFloat` numbers in the room of a float. `multiply(kernels, block)` gets the left operand as it is.
template <Index PerFloat, class Multiply, class Pack>
void multiply_by_slab(const CpuKernels& kernels, const BlockProduct& whole, const Multiply& multiply,
                      const Pack& pack) {
  for_each_part(whole.rows, whole.columns, whole.depth, [&](Interval rows, Interval columns) {
    thread_local Buffer buffer;
    float* const panels = buffer.reserve(max_slab_depth * whole_panels(columns.size()));
    const auto add_slab = [&](Interval slab) {
      const Index step = ceil_div(slab.size(), PerFloat) * panel_width;
      pack(slab, columns, panels, step);
      for_each_block(whole, rows, columns, slab, {.first = panels, .step = step},
                     [&](const BlockProduct& block) { multiply(kernels, block); });
    };
    for_each_slab(whole.depth, add_slab, PerFloat * max_slab_depth);
  });
}

/// out = left * B, where the caller sets B.
inline BlockProduct dense_product(const Matrix& left, const float* bias, const Matrix& out, Into into) {
  return {.rows = left.rows,
          .columns = out.columns,
          .depth = left.columns,
          .a = {.data = left.data, .row_step = left.row_step},
          .c = out.data,
          .c_row_step = out.row_step,
          .accumulate = into == Into::add,
          .bias = bias};
}

/// Runs task(rows, columns) over the result of a product whose right operand is packed already.
template <class Task>
void for_each_packed_part(const BlockProduct& whole, const CpuKernels& kernels, const Task& task) {
  if (whole.rows >= block_rows) return for_each_small_part(whole.rows, whole.columns, whole.depth, task);
  // A few rows fit in the cache, so the weights can be read in their order in memory.
  for_each_strip(whole.rows, whole.columns, whole.depth, kernels.tile_columns,
                 [&](Interval columns) { task(Interval{.begin = 0, .end = whole.rows}, columns); });
}

}  // namespace troupe
