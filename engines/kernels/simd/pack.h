#pragma once

#include "engines/kernels/simd/vec.h"

namespace troupe::TROUPE_ISA {

/// Turns 8 floats from each of 8 rows into half of 8 rows of a panel.
inline void transpose_8x8(const float* from, Index step, float* to) {
  for (Index half = 0; half < 8; half += 4) {
    const auto pair = [&](Index row) {
      return _mm256_loadu2_m128(from + (row + 4) * step + half, from + row * step + half);
    };
    const __m256 low01 = _mm256_unpacklo_ps(pair(0), pair(1));
    const __m256 high01 = _mm256_unpackhi_ps(pair(0), pair(1));
    const __m256 low23 = _mm256_unpacklo_ps(pair(2), pair(3));
    const __m256 high23 = _mm256_unpackhi_ps(pair(2), pair(3));
    _mm256_storeu_ps(to + (half + 0) * kPanelWidth, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + (half + 1) * kPanelWidth, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps(to + (half + 2) * kPanelWidth, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + (half + 3) * kPanelWidth, _mm256_shuffle_ps(high01, high23, 0xee));
  }
}

/// One panel from a source whose columns are contiguous.
inline void pack_columns(const float* source, Index step, Index depth, Index columns, float* panel) {
  Index k = 0;
  for (; columns == kPanelWidth && k + 8 <= depth; k += 8) {
    // The next panel's columns are too short and too many for the hardware to prefetch.
    const float* const ahead = source + (kPanelWidth + k % kPanelWidth) * step + k / kPanelWidth * kPanelWidth;
    for (Index column = 0; column < 8; ++column) __builtin_prefetch(ahead + column * step, 0, 2);
    transpose_8x8(source + k, step, panel + k * kPanelWidth);
    transpose_8x8(source + 8 * step + k, step, panel + k * kPanelWidth + 8);
  }
  for (; k < depth; ++k) {
    for (Index column = 0; column < kPanelWidth; ++column) {
      panel[k * kPanelWidth + column] = column < columns ? source[column * step + k] : 0.0F;
    }
  }
}

/// All panels from a source whose rows are contiguous.
inline void pack_rows(const float* source, Index step, Index depth, Index columns, float* panels) {
  constexpr Index kRowsTogether = 8;  // Fills whole runs of each panel while reading few rows at once.
  for (Index first = 0; first < depth; first += kRowsTogether) {
    for (Index column = 0; column < columns; column += kPanelWidth) {
      for (Index k = first; k < smaller(first + kRowsTogether, depth); ++k) {
        const float* const from = source + k * step + column;
        float* const to = panels + column * depth + k * kPanelWidth;
        __builtin_prefetch(from + kRowsTogether * step, 0, 2);
        for (Index lane = 0; lane < kPanelWidth; lane += kLanes) {
          const Index left = columns - column - lane;
          store(to + lane, left >= kLanes ? load(from + lane) : left > 0 ? load(from + lane, left) : Vec{});
        }
      }
    }
  }
}

inline void pack(Strided<const float> source, Index depth, Index columns, float* panels) {
  if (source.column_step == 1) return pack_rows(source.data, source.row_step, depth, columns, panels);
  for (Index column = 0; column < columns; column += kPanelWidth) {
    pack_columns(source.data + column * source.column_step, source.column_step, depth,
                 smaller(kPanelWidth, columns - column), panels + column * depth);
  }
}

}  // namespace troupe::TROUPE_ISA
