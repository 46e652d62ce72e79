#pragma once

#include "engines/ops/cpu/simd/tiles.h"

namespace troupe::TROUPE_ISA {

/// `Form` says how to read a vector of a panel's row, and how to multiply.
template <class Form>
struct ProductKernel {
  static constexpr int most_rows = Form::most_rows;
  const BlockProduct& product;

  [[nodiscard]] Strided<const float> left_rows(Index first) const {
    Strided<const float> a = product.a;
    if (!product.a_in_panels)
      return {.data = a.data + first * a.row_step, .row_step = a.row_step, .column_step = a.column_step};
    const Index lane = first % panel_width;
    return {.data = a.data + (first - lane) * product.depth + lane, .row_step = 1, .column_step = panel_width};
  }

  template <int Rows, int Panels>
  [[gnu::noinline]] void run(const Tile& tile) const {
    constexpr int vecs = Panels * panel_vecs;
    Vec sums[Rows][vecs] = {};
    Strided<const float> a = left_rows(tile.first_row);
    const char* prefetch = tile.prefetch;
    Panelled<const float> b{.data = tile.panel, .panel_step = product.b_panel_step};
    const float* const end = tile.panel + product.depth * panel_width;
#pragma GCC unroll 2
    for (; b.data != end; b.data += panel_width) {
      prefetch_panels<Panels>(prefetch, b.panel_step);
      Vec panel_row[vecs];
#pragma GCC unroll 2
      for (int vec = 0; vec < vecs; ++vec) {
        panel_row[vec] = Form::read(b.at(0, vec - vec % panel_vecs), vec % panel_vecs * vec_lanes);
      }
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) {
        const Vec factor = splat(a.data[row * a.row_step]);
#pragma GCC unroll 2
        for (int vec = 0; vec < vecs; ++vec) sums[row][vec] = Form::added(sums[row][vec], factor, panel_row[vec]);
      }
      a.data += a.column_step;
      prefetch += tile.prefetch_step;
    }
    write_tile<Rows, vecs>(tile, [&](int row, int vec) { return sums[row][vec]; });
  }
};

template <class Form>
void multiply_as(const BlockProduct& product) {
  for_each_tile(product, product.depth, panel_width * sizeof(float), ProductKernel<Form>{product});
}

struct Floats {
  static constexpr int most_rows = max_tile_rows;
  static Vec read(const float* row, Index lane) { return load(row + lane); }
  static Vec added(Vec sums, Vec a, Vec b) { return fma(a, b, sums); }
};

inline void multiply(const BlockProduct& product) {
  multiply_as<Floats>(product);
}

}  // namespace troupe::TROUPE_ISA
