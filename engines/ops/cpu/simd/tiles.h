#pragma once

#include "engines/ops/cpu/simd/vec.h"

namespace troupe::TROUPE_ISA {

inline constexpr int panel_vecs = panel_width / vec_lanes;

/// A matrix whose runs of `panel_width` columns may lie apart.
template <class Number>
struct Panelled {
  Number* data = nullptr;
  Index row_step = 0;
  Index panel_step = panel_width;

  [[nodiscard]] Number* at(Index row, Index vec) const {
    return data + row * row_step + vec / panel_vecs * panel_step + vec % panel_vecs * vec_lanes;
  }
};

/// A few rows of a panel or two of a product. Its sums stay in registers, which takes loops that unroll completely.
struct Tile {
  Index first_row;
  const float* panel;
  const char* prefetch;  ///< This tile's part of the next panels. Each iteration of its loop prefetches a little.
  Index prefetch_step;
  Panelled<const float> start;
  Panelled<float> c;
  Index columns;
};

/// c = start + sum(row, vec). The tile is a copy, which the stores cannot alias.
template <int Rows, int Vecs, class Sum>
[[gnu::always_inline]] inline void write_tile(Tile tile, const Sum& sum) {
#pragma GCC unroll 2
  for (int vec = 0; vec < Vecs; ++vec) {
    const Index lanes = smaller(vec_lanes, tile.columns - vec * vec_lanes);
    if (lanes <= 0) break;
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
      Vec value = sum(row, vec);
      if (tile.start.data != nullptr) value += load(tile.start.at(row, vec), lanes);
      store(tile.c.at(row, vec), value, lanes);
    }
  }
}

template <int Rows, class Kernel>
void run_tile(Index rows, const Tile& tile, const Kernel& kernel) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return run_tile<Rows - 1>(rows, tile, kernel);
  }
  if (tile.columns > panel_width) return kernel.template run<Rows, tile_panels>(tile);
  kernel.template run<Rows, 1>(tile);
}

/// Cuts a run of rows into nearly equal tiles, since a thin one could not hide the latency of its multiply-adds.
inline Index tile_rows(Index left, Index most) {
  if (left <= most) return left;
  const Index tiles = (left + most - 1) / most;
  return (left + tiles - 1) / tiles;
}

template <int Panels>
[[gnu::always_inline]] inline void prefetch_panels(const char* first, Index panel_step) {
#pragma GCC unroll 2
  for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(first + panel * panel_step * sizeof(float), 0, 2);
}

/// Runs the kernel over the product, a tile's width at a time. The kernel reads a panel in `iterations` steps of
/// `iteration_bytes`.
template <class Kernel>
void for_each_tile(const BlockProduct& product, Index iterations, Index iteration_bytes, const Kernel& kernel) {
  constexpr Index width = tile_panels * panel_width;
  const Index tiles = (product.rows + Kernel::most_rows - 1) / Kernel::most_rows;
  Tile tile{.prefetch_step = (iteration_bytes + tiles - 1) / tiles};
  for (Index column = 0; column < product.columns; column += width) {
    const Index panel = column / panel_width;
    tile.panel = product.b + panel * product.b_panel_step;
    const float* next =
        column + width < product.columns ? tile.panel + tile_panels * product.b_panel_step : product.next_b;
    tile.prefetch = reinterpret_cast<const char*>(next != nullptr ? next : tile.panel);
    tile.columns = smaller(width, product.columns - column);
    for (tile.first_row = 0; tile.first_row < product.rows;) {
      const Index left = product.rows - tile.first_row;
      const Index rows = tile_rows(
          product.a_in_panels ? smaller(left, panel_width - tile.first_row % panel_width) : left, Kernel::most_rows);
      tile.c = {.data = product.c + tile.first_row * product.c_row_step + panel * product.c_panel_step,
                .row_step = product.c_row_step,
                .panel_step = product.c_panel_step};
      if (product.accumulate) {
        tile.start = {.data = tile.c.data, .row_step = tile.c.row_step, .panel_step = tile.c.panel_step};
      } else if (product.bias != nullptr) {
        tile.start = {.data = product.bias + column};
      }
      for (int vec = 0; vec < tile_panels * panel_vecs; vec += panel_vecs) {
        for (Index row = 0; row < rows; ++row) __builtin_prefetch(tile.c.at(row, vec), 1);
      }
      run_tile<Kernel::most_rows>(rows, tile, kernel);
      tile.prefetch += tile.prefetch_step * iterations;
      tile.first_row += rows;
    }
  }
}

}  // namespace troupe::TROUPE_ISA
