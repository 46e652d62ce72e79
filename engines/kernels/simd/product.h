#pragma once

#include "engines/kernels/simd/tiles.h"

namespace troupe::TROUPE_ISA {

struct FloatKernel {
  static constexpr int most_rows = max_tile_rows;
  const BlockProduct& product;

  [[nodiscard]] Strided<const float> left_rows(Index first) const {
    Strided<const float> a = product.a;
    if (!product.a_in_panels)
      return {.data = a.data + first * a.row_step, .row_step = a.row_step, .column_step = a.column_step};
    const Index lane = first % panel_width;
    return {.data = a.data + (first - lane) * product.depth + lane, .row_step = 1, .column_step = panel_width};
  }

  template <int Rows>
  [[gnu::noinline]] void run(const Tile& tile) const {
    Vec sums[Rows][panel_vecs] = {};
    Strided<const float> a = left_rows(tile.first_row);
    const char* prefetch = tile.prefetch;
    const float* const end = tile.panel + product.depth * panel_width;
#pragma GCC unroll 2
    for (const float* b = tile.panel; b != end; b += panel_width) {
      __builtin_prefetch(prefetch, 0, 2);
      Vec panel_row[panel_vecs];
#pragma GCC unroll 2
      for (int vec = 0; vec < panel_vecs; ++vec) panel_row[vec] = load(b + vec * vec_lanes);
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) {
        const Vec factor = splat(a.data[row * a.row_step]);
#pragma GCC unroll 2
        for (int vec = 0; vec < panel_vecs; ++vec) sums[row][vec] = fma(factor, panel_row[vec], sums[row][vec]);
      }
      a.data += a.column_step;
      prefetch += tile.prefetch_step;
    }
    write_tile<Rows>(tile, [&](int row, int vec) { return sums[row][vec]; });
  }
};

inline void multiply(const BlockProduct& product) {
  for_each_tile(product, product.depth, panel_width * sizeof(float), FloatKernel{product});
}

}  // namespace troupe::TROUPE_ISA
