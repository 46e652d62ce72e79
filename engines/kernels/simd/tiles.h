#pragma once

#include "engines/kernels/simd/vec.h"

namespace troupe::TROUPE_ISA {

inline constexpr int panel_vecs = panel_width / vec_lanes;

/// A few rows of one panel of a product. Its sums stay in registers, which takes loops that unroll completely.
struct Tile {
  Index first_row;
  const float* panel;
  const char* prefetch;  ///< Its share of the next panel, to fetch a little of at each turn of its loop.
  Index prefetch_step;
  Strided<const float> start;
  Strided<float> c;
  Index columns;
};

/// c = start + sum(row, vec). The tile is a copy, which the stores cannot alias.
template <int Rows, class Sum>
[[gnu::always_inline]] inline void write_tile(Tile tile, const Sum& sum) {
#pragma GCC unroll 2
  for (int vec = 0; vec < panel_vecs; ++vec) {
    const Index column = vec * vec_lanes;
    const Index lanes = smaller(vec_lanes, tile.columns - column);
    if (lanes <= 0) break;
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
      Vec value = sum(row, vec);
      if (tile.start.data != nullptr) value += load(tile.start.data + row * tile.start.row_step + column, lanes);
      store(tile.c.data + row * tile.c.row_step + column, value, lanes);
    }
  }
}

template <int Rows, class Kernel>
void run_tile(Index rows, const Tile& tile, const Kernel& kernel) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return run_tile<Rows - 1>(rows, tile, kernel);
  }
  kernel.template run<Rows>(tile);
}

/// Cuts a run of rows into nearly equal tiles, since a thin one could not hide the latency of its multiply-adds.
inline Index tile_rows(Index left, Index most) {
  if (left <= most) return left;
  const Index tiles = (left + most - 1) / most;
  return (left + tiles - 1) / tiles;
}

/// Runs the kernel over the product, a panel at a time. It takes `turns` turns of `turn_bytes` to read a panel.
template <class Kernel>
void for_each_tile(const BlockProduct& product, Index turns, Index turn_bytes, const Kernel& kernel) {
  const Index tiles = (product.rows + Kernel::most_rows - 1) / Kernel::most_rows;
  Tile tile{.panel = product.b, .prefetch_step = (turn_bytes + tiles - 1) / tiles};
  for (Index column = 0; column < product.columns; column += panel_width, tile.panel += product.b_panel_step) {
    const float* next = column + panel_width < product.columns ? tile.panel + product.b_panel_step : product.next_b;
    tile.prefetch = reinterpret_cast<const char*>(next != nullptr ? next : tile.panel);
    tile.columns = smaller(panel_width, product.columns - column);
    for (tile.first_row = 0; tile.first_row < product.rows;) {
      const Index left = product.rows - tile.first_row;
      const Index rows = tile_rows(
          product.a_in_panels ? smaller(left, panel_width - tile.first_row % panel_width) : left, Kernel::most_rows);
      tile.c = {.data = product.c + tile.first_row * product.c_row_step + column / panel_width * product.c_panel_step,
                .row_step = product.c_row_step};
      if (product.accumulate) {
        tile.start = {.data = tile.c.data, .row_step = tile.c.row_step};
      } else if (product.bias != nullptr) {
        tile.start = {.data = product.bias + column};
      }
      for (Index row = 0; row < rows; ++row) __builtin_prefetch(tile.c.data + row * tile.c.row_step, 1);
      run_tile<Kernel::most_rows>(rows, tile, kernel);
      tile.prefetch += tile.prefetch_step * turns;
      tile.first_row += rows;
    }
  }
}

}  // namespace troupe::TROUPE_ISA
