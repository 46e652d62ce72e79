#pragma once

#include "engines/ops/cpu/simd/pack.h"
#include "engines/ops/cpu/simd/product.h"

// A vector of pairs has two bf16 numbers in each lane, the earlier one in the low bits.
namespace troupe::TROUPE_ISA {

#ifdef __AVX512BF16__

inline constexpr bool has_bf16 = true;

inline Halves narrowed(Vec value) {
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtneps_pbh(first_lanes(vec_lanes), value));
}

/// Pairs each of the first 16 numbers with its like among the last 16.
inline Vec interleaved(__m512i halves) {
  constexpr Words lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const auto order = __builtin_bit_cast(__m512i, lanes | (lanes + 16) << 16);
  return __builtin_bit_cast(Vec, _mm512_permutexvar_epi16(order, halves));
}

inline Vec paired(Vec earlier, Vec later) {
  return interleaved(__builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(later, earlier)));
}

/// From two rows of a panel in bf16.
inline Vec load_paired(const std::uint16_t* rows) {
  return interleaved(_mm512_loadu_si512(rows));
}

inline Vec add_bf16_products(Vec sums, Vec a, Vec b) {
  return _mm512_dpbf16_ps(sums, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
}

#else

inline constexpr bool has_bf16 = false;

/// Ties go to the even number, and NaN stays NaN.
inline Words nearest_bf16(Vec value) {
  const auto bits = __builtin_bit_cast(Words, value);
  return ((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

inline Halves narrowed(Vec value) {
  return __builtin_convertvector(nearest_bf16(value), Halves);
}

inline Vec paired(Vec earlier, Vec later) {
  return __builtin_bit_cast(Vec, nearest_bf16(earlier) | nearest_bf16(later) << 16);
}

inline Vec load_paired(const std::uint16_t* rows) {
  return __builtin_bit_cast(Vec, load_halves(rows) | load_halves(rows + panel_width) << 16);
}

inline Vec add_bf16_products(Vec sums, Vec a, Vec b) {
  const auto earlier = [](Vec pairs) { return __builtin_bit_cast(Vec, __builtin_bit_cast(Words, pairs) << 16); };
  const auto later = [](Vec pairs) { return __builtin_bit_cast(Vec, __builtin_bit_cast(Words, pairs) & 0xffff0000U); };
  return fma(earlier(a), earlier(b), fma(later(a), later(b), sums));
}

#endif

inline void narrow(const float* from, Index count, std::uint16_t* to) {
  for_each_vec(count, [&](Index at, Index lanes) {
    const Halves halves = narrowed(load(from + at, lanes));
    __builtin_memcpy(to + at, &halves, sizeof halves);
  });
}

inline void round_in_place(float* x, Index count) {
  for_each_vec(count, [&](Index at, Index lanes) { store(x + at, paired(Vec{}, load(x + at, lanes)), lanes); });
}

inline void round_weights(const float* from, Index count, float* to) {
  for_each_vec(count, [&](Index at, Index lanes) {
    const auto bits = __builtin_bit_cast(Words, load(from + at, lanes));
    const Words rounded = (bits + ((bits >> 16) * dither_factor & 0xffffU)) & 0xffff0000U;
    store(to + at, __builtin_bit_cast(Vec, (bits & 0x7fffffffU) > 0x7f800000U ? bits : rounded), lanes);
  });
}

inline void pack_pairs(Strided<const float> source, Index depth, Index columns, float* panels, Index panel_step) {
  const Index step = source.row_step;
  const Index ahead = step > panel_width ? rows_together * step : 1024;
  for (Index first = 0; first < depth; first += rows_together) {
    for (Index column = 0; column < columns; column += panel_width) {
      for (Index k = first; k < smaller(first + rows_together, depth); k += 2) {
        const float* const from = source.data + k * step + column;
        float* const to = panels + column / panel_width * panel_step + k / 2 * panel_width;
        __builtin_prefetch(from + ahead, 0, 2);
        __builtin_prefetch(from + ahead + step, 0, 2);
        for (Index lane = 0; lane < panel_width; lane += vec_lanes) {
          const Index left = columns - column - lane;
          const Vec later = k + 1 < depth ? load_padded(from + step + lane, left) : Vec{};
          store(to + lane, paired(load_padded(from + lane, left), later));
        }
      }
    }
  }
}

struct Pairs : Floats {
  /// Without the instruction, each operand takes two registers.
  static constexpr int most_rows = has_bf16 ? max_tile_rows : max_tile_rows * 5 / 6;
  static Vec added(Vec sums, Vec a, Vec b) { return add_bf16_products(sums, a, b); }
};

struct PairsOfRows : Pairs {
  static Vec read(const float* rows, Index lane) {
    return load_paired(reinterpret_cast<const std::uint16_t*>(rows) + lane);
  }
};

inline void multiply_bf16(const BlockProduct& product) {
  (product.b_in_rows ? multiply_as<PairsOfRows> : multiply_as<Pairs>)(product);
}

}  // namespace troupe::TROUPE_ISA
