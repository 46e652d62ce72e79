#pragma once

#include "engines/kernels/simd/tiles.h"

namespace troupe::TROUPE_ISA {

struct FloatKernel {
  static constexpr int kRows = kTileRows;
  const BlockProduct& product;

  [[nodiscard]] Strided<const float> left_rows(Index first) const {
    Strided<const float> a = product.a;
    if (!product.a_in_panels)
      return {.data = a.data + first * a.row_step, .row_step = a.row_step, .column_step = a.column_step};
    const Index lane = first % kPanelWidth;
    return {.data = a.data + (first - lane) * product.depth + lane, .row_step = 1, .column_step = kPanelWidth};
  }

  template <int Rows>
  [[gnu::noinline]] void run(const Tile& tile) const {
    Vec sums[Rows][kPanelVecs] = {};
    Strided<const float> a = left_rows(tile.first_row);
    const char* prefetch = tile.prefetch;
    const float* const end = tile.panel + product.depth * kPanelWidth;
#pragma GCC unroll 2
    for (const float* b = tile.panel; b != end; b += kPanelWidth) {
      __builtin_prefetch(prefetch, 0, 2);
      Vec panel_row[kPanelVecs];
#pragma GCC unroll 2
      for (int vec = 0; vec < kPanelVecs; ++vec) panel_row[vec] = load(b + vec * kLanes);
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) {
        const Vec factor = splat(a.data[row * a.row_step]);
#pragma GCC unroll 2
        for (int vec = 0; vec < kPanelVecs; ++vec) sums[row][vec] = fma(factor, panel_row[vec], sums[row][vec]);
      }
      a.data += a.column_step;
      prefetch += tile.prefetch_step;
    }
    write_tile<Rows>(tile, [&](int row, int vec) { return sums[row][vec]; });
  }
};

inline void multiply(const BlockProduct& product) {
  for_each_tile(product, product.depth, kPanelWidth * sizeof(float), FloatKernel{product});
}

}  // namespace troupe::TROUPE_ISA
