#pragma once

#include "engines/ops/cpu/simd/tiles.h"

namespace troupe::TROUPE_ISA {

/// Attention over the pages of the KV cache. A decode step has few rows, so a tile is wide to hide the latency of its
/// multiply-adds.
template <class Number>
struct PagedKernel {
  static constexpr int most_rows = 6;
  static constexpr int panels = vec_lanes == panel_width ? 4 : 1;
  static constexpr int vecs = panels * panel_vecs;
  const PagedProduct& product;
  Index pages = (product.tokens + panel_width - 1) / panel_width;
  Index dim_panels = (product.head_dim + panel_width - 1) / panel_width;

  /// A place past the end gives the last one, so that every tile can be whole.
  [[nodiscard]] const Number* keys(Index page) const {
    return static_cast<const Number*>(product.pages[smaller(page, pages - 1)]);
  }
  [[nodiscard]] const Number* values(Index page, Index panel) const {
    return keys(page) + (dim_panels + smaller(panel, dim_panels - 1)) * panel_width * panel_width;
  }

  /// Adds the products with row `k` of each panel.
  template <int Rows>
  [[gnu::always_inline]] static void add(Vec (&sums)[Rows][vecs], const float* a, Index row_step,
                                         const Number* const (&b)[panels], Index k) {
    Vec row_of_b[vecs];
#pragma GCC unroll 4
    for (int vec = 0; vec < vecs; ++vec) {
      row_of_b[vec] = load(b[vec / panel_vecs] + k * panel_width + vec % panel_vecs * vec_lanes);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vec factor = splat(a[row * row_step + k]);
#pragma GCC unroll 4
      for (int vec = 0; vec < vecs; ++vec) sums[row][vec] = fma(factor, row_of_b[vec], sums[row][vec]);
    }
  }

  template <int Rows>
  [[gnu::noinline]] void score(Index first_row, Index first_page) const {
    Vec sums[Rows][vecs] = {};
    const Number* b[panels];
    for (int panel = 0; panel < panels; ++panel) b[panel] = keys(first_page + panel);
    const Index dim = product.head_dim;
    const Index to_values = dim_panels * panel_width * panel_width;
    for (Index k = 0; k < dim; ++k) {
      if (first_row == 0) {
#pragma GCC unroll 4
        for (const Number* const page : b) __builtin_prefetch(page + to_values + k * panel_width, 0, 2);
      }
      add<Rows>(sums, product.heads + first_row * dim, dim, b, k);
    }
    const Index step = product.score_step;
    float* const scores = product.scores + first_row * step + first_page * panel_width;
    const Index columns = (pages - first_page) * panel_width;
#pragma GCC unroll 4
    for (int vec = 0; vec < vecs; ++vec) {
      if (vec * vec_lanes >= columns) break;
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) store(scores + row * step + vec * vec_lanes, sums[row][vec]);
    }
  }

  template <int Rows>
  [[gnu::noinline]] void weigh(Index first_row, Index first_panel) const {
    const Index dim = product.head_dim;
    float* const heads = product.heads + first_row * dim + first_panel * panel_width;
    const auto lanes = [left = dim - first_panel * panel_width](int vec) {
      return smaller(vec_lanes, left - vec * vec_lanes);
    };
    Vec sums[Rows][vecs] = {};
#pragma GCC unroll 4
    for (int vec = 0; vec < vecs; ++vec) {
      if (lanes(vec) <= 0) break;
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) sums[row][vec] = load(heads + row * dim + vec * vec_lanes, lanes(vec));
    }
    for (Index page = 0; page < pages; ++page) {
      const Number* b[panels];
      for (int panel = 0; panel < panels; ++panel) b[panel] = values(page, first_panel + panel);
      const float* const scores = product.scores + first_row * product.score_step + page * panel_width;
      const Index tokens = smaller(panel_width, product.tokens - page * panel_width);
      for (Index token = 0; token < tokens; ++token) add<Rows>(sums, scores, product.score_step, b, token);
    }
#pragma GCC unroll 4
    for (int vec = 0; vec < vecs; ++vec) {
      if (lanes(vec) <= 0) break;
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) store(heads + row * dim + vec * vec_lanes, sums[row][vec], lanes(vec));
    }
  }

  template <bool Scores, int Rows = most_rows>
  void run_tile(Index rows, Index first_row, Index first) const {
    if constexpr (Rows > 1) {
      if (rows < Rows) return run_tile<Scores, Rows - 1>(rows, first_row, first);
    }
    Scores ? score<Rows>(first_row, first) : weigh<Rows>(first_row, first);
  }

  template <bool Scores>
  void run() const {
    for (Index first = 0; first < (Scores ? pages : dim_panels); first += panels) {
      for (Index row = 0; row < product.rows;) {
        const Index rows = tile_rows(product.rows - row, most_rows);
        run_tile<Scores>(rows, row, first);
        row += rows;
      }
    }
  }
};

inline void score_pages(const PagedProduct& product) {
  product.bf16 ? PagedKernel<std::uint16_t>{product}.run<true>() : PagedKernel<float>{product}.run<true>();
}

inline void weigh_pages(const PagedProduct& product) {
  product.bf16 ? PagedKernel<std::uint16_t>{product}.run<false>() : PagedKernel<float>{product}.run<false>();
}

}  // namespace troupe::TROUPE_ISA
