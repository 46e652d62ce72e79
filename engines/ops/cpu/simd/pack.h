#pragma once

#include "engines/ops/cpu/simd/vec.h"

namespace troupe::TROUPE_ISA {

/// Packing so many rows at once fills whole runs of each panel, and still reads few streams.
inline constexpr Index rows_together = 8;

/// Transposes 8 floats from each of 8 rows into half of 8 rows of a panel.
inline void transpose_8x8(const float* from, Index step, float* to) {
  for (Index half = 0; half < 8; half += 4) {
    const auto pair = [&](Index row) {
      return _mm256_loadu2_m128(from + (row + 4) * step + half, from + row * step + half);
    };
    const __m256 low01 = _mm256_unpacklo_ps(pair(0), pair(1));
    const __m256 high01 = _mm256_unpackhi_ps(pair(0), pair(1));
    const __m256 low23 = _mm256_unpacklo_ps(pair(2), pair(3));
    const __m256 high23 = _mm256_unpackhi_ps(pair(2), pair(3));
    _mm256_storeu_ps(to + (half + 0) * panel_width, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + (half + 1) * panel_width, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps(to + (half + 2) * panel_width, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + (half + 3) * panel_width, _mm256_shuffle_ps(high01, high23, 0xee));
  }
}

/// Packs one panel from a source whose columns are contiguous.
inline void pack_columns(const float* source, Index step, Index depth, Index columns, float* panel) {
  Index k = 0;
  for (; columns == panel_width && k + 8 <= depth; k += 8) {
    // The next panel's columns are too short and too many for the hardware to prefetch.
    const float* const ahead = source + (panel_width + k % panel_width) * step + k / panel_width * panel_width;
    for (Index column = 0; column < 8; ++column) __builtin_prefetch(ahead + column * step, 0, 2);
    transpose_8x8(source + k, step, panel + k * panel_width);
    transpose_8x8(source + 8 * step + k, step, panel + k * panel_width + 8);
  }
  for (; k < depth; ++k) {
    for (Index column = 0; column < panel_width; ++column) {
      panel[k * panel_width + column] = column < columns ? source[column * step + k] : 0.0F;
    }
  }
}

/// A vector of a row that has `left` more floats, padded with zeros.
inline Vec load_padded(const float* from, Index left) {
  return left >= vec_lanes ? load(from) : left > 0 ? load(from, left) : Vec{};
}

/// Packs all panels from a source whose rows are contiguous.
inline void pack_rows(const float* source, Index step, Index depth, Index columns, float* panels, Index panel_step) {
  for (Index first = 0; first < depth; first += rows_together) {
    for (Index column = 0; column < columns; column += panel_width) {
      for (Index k = first; k < smaller(first + rows_together, depth); ++k) {
        const float* const from = source + k * step + column;
        float* const to = panels + column / panel_width * panel_step + k * panel_width;
        __builtin_prefetch(from + rows_together * step, 0, 2);
        for (Index lane = 0; lane < panel_width; lane += vec_lanes) {
          store(to + lane, load_padded(from + lane, columns - column - lane));
        }
      }
    }
  }
}

inline void widen(const std::uint16_t* from, Index count, bool fp16, float* to) {
  constexpr Index prefetched = 1024;
  for (Index at = 0; at < count; at += vec_lanes) {
    __builtin_prefetch(from + at + prefetched);
    const Words bits = load_halves(from + at);
    if (!fp16) {
      store(to + at, __builtin_bit_cast(Vec, bits << 16));
      continue;
    }
    // A subnormal fp16 is a whole number of 2^-24, and any other gets fp32's exponent.
    const Words size = bits & 0x7fffU;
    const Vec small = __builtin_convertvector(__builtin_bit_cast(Integers, size), Vec) * 0x1p-24F;
    const Words large = (size << 13) + (size >= 0x7c00U ? Words{} + (224U << 23) : Words{} + (112U << 23));
    store(to + at,
          __builtin_bit_cast(Vec, (size < 0x400U ? __builtin_bit_cast(Words, small) : large) | (bits ^ size) << 16));
  }
}

inline void pack(Strided<const float> source, Index depth, Index columns, float* panels, Index panel_step) {
  if (source.column_step == 1) return pack_rows(source.data, source.row_step, depth, columns, panels, panel_step);
  for (Index column = 0; column < columns; column += panel_width) {
    pack_columns(source.data + column * source.column_step, source.column_step, depth,
                 smaller(panel_width, columns - column), panels + column / panel_width * panel_step);
  }
}

}  // namespace troupe::TROUPE_ISA
