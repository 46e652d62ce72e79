#pragma once

#include "engines/ops/cpu/simd/tiles.h"

namespace troupe::TROUPE_ISA {

/// The largest magnitude that is assumed for a row or column of zeros, to avoid dividing by zero.
inline constexpr float least_peak = 0x1p-100F;

inline Integers rounded(Vec value) {
  return __builtin_convertvector(value + (value < 0 ? splat(-0.5F) : splat(0.5F)), Integers);
}

inline Vec magnitude(Vec value) {
  return larger(value, -value);
}

/// The low 16 bits of each lane.
inline void store_halves(void* to, Integers value) {
  const auto halves = __builtin_convertvector(value, Halves);
  __builtin_memcpy(to, &halves, sizeof halves);
}

inline void quantize_panel(const float* panel, Index depth, float* quantized) {
  auto* const levels = reinterpret_cast<std::int8_t*>(quantized + panel_width);
  for (Index column = 0; column < panel_width; column += vec_lanes) {
    const auto row = [&](Index k) { return k < depth ? load(panel + k * panel_width + column) : Vec{}; };
    Vec peak = splat(least_peak);
    for (Index k = 0; k < depth; ++k) peak = larger(magnitude(row(k)), peak);
    store(quantized + column, peak / 127.0F);
    const Vec inverse = 127.0F / peak;
    for (Index k = 0; k < depth; k += 2) {
      store_halves(levels + k * panel_width + 2 * column,
                   (rounded(row(k) * inverse) & 0xff) | (rounded(row(k + 1) * inverse) << 8));
    }
  }
}

inline constexpr Index row_scale_place = max_slab_depth / 2;

inline void quantize_row(const float* values, Index depth, float* quantized) {
  Vec peaks = splat(least_peak);
  Vec poison{};  // Zero, unless a value is not finite, which the result must show.
  for_each_vec(depth, [&](Index i, Index n) {
    peaks = larger(magnitude(load(values + i, n)), peaks);
    poison += load(values + i, n) * 0.0F;
  });
  const float peak = lane_maximum(peaks);
  for_each_vec(
      depth, [&](Index i, Index n) { store_halves(quantized + i / 2, rounded(load(values + i, n) * (32767 / peak))); });
  quantized[row_scale_place] = peak / 32767 + lane_sum(poison);
}

/// The left operand keeps 16 bits, so the outliers in a transformer's activations do no harm. Without VNNI that is as
/// fast as multiplying bytes. The sums are whole numbers, and so the same with it.
template <bool Vnni>
struct QuantizedKernel {
  /// A separate multiply and add need more registers than a fused multiply-add, which leaves fewer for the sums.
  static constexpr int most_rows = Vnni ? max_tile_rows : max_tile_rows * 5 / 6;

  const float* rows;
  Index depth;
  Index panel_step;

  template <int Rows, int Panels>
  [[gnu::noinline]] void run(const Tile& tile) const {
    constexpr int vecs = Panels * panel_vecs;
    Integers sums[Rows][vecs] = {};
    const float* const a = rows + tile.first_row * quantized_row_floats;
    const Panelled<const float> column_scales{.data = tile.panel, .panel_step = panel_step};
    const Panelled<const float> b{.data = tile.panel + panel_width, .panel_step = panel_step};
    const char* prefetch = tile.prefetch;
    for (Index k = 0; k < depth; k += 2, prefetch += tile.prefetch_step) {
      prefetch_panels<Panels>(prefetch, panel_step);
      Integers panel_pairs[vecs];
#pragma GCC unroll 2
      for (int vec = 0; vec < vecs; ++vec) {
        const auto* const panel = reinterpret_cast<const std::int8_t*>(b.at(0, vec - vec % panel_vecs));
        panel_pairs[vec] = load_pairs(panel + k * panel_width + 2 * vec_lanes * (vec % panel_vecs));
      }
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) {
        std::int32_t pair = 0;
        __builtin_memcpy(&pair, a + row * quantized_row_floats + k / 2, sizeof pair);
#pragma GCC unroll 2
        for (int vec = 0; vec < vecs; ++vec)
          sums[row][vec] = added(sums[row][vec], Integers{} + pair, panel_pairs[vec]);
      }
    }
    write_tile<Rows, vecs>(tile, [&](int row, int vec) {
      return __builtin_convertvector(sums[row][vec], Vec) *
             (load(column_scales.at(0, vec)) * a[row * quantized_row_floats + row_scale_place]);
    });
  }

  static Integers added(Integers sums, Integers a, Integers b) {
#ifdef __AVX512F__
    if constexpr (Vnni) return add_pair_products(sums, a, b);
#endif
    return sums + multiply_pairs(a, b);
  }
};

inline void multiply_quantized(const BlockProduct& product) {
  const Index pairs = (product.depth + 1) / 2;
#ifdef __AVX512F__
  if (has_vnni())
    return for_each_tile(product, pairs, 2 * panel_width,
                         QuantizedKernel<true>{product.a.data, product.depth, product.b_panel_step});
#endif
  for_each_tile(product, pairs, 2 * panel_width,
                QuantizedKernel<false>{product.a.data, product.depth, product.b_panel_step});
}

}  // namespace troupe::TROUPE_ISA
