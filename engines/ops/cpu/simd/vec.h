#pragma once

#include <immintrin.h>

#include <numbers>

#include "engines/ops/cpu/cpu_kernels.h"

// Everything in this folder lives in its instruction set's namespace and uses no standard-library function: the
// linker keeps one copy of an inline function, and could otherwise pick one that this processor cannot run.
namespace troupe::TROUPE_ISA {

#ifdef __AVX512F__

using Vec = __m512;
using Integers = std::int32_t __attribute__((vector_size(64)));
inline constexpr Index vec_lanes = 16;
inline constexpr int max_tile_rows = 12;
inline constexpr int tile_panels = 2;  ///< With one panel, a tile would wait for its loads.

inline __mmask16 first_lanes(Index count) {
  return static_cast<__mmask16>((1U << count) - 1U);
}
inline Vec splat(float value) {
  return _mm512_set1_ps(value);
}
inline Vec load(const float* from, Index count = vec_lanes) {
  return count == vec_lanes ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(first_lanes(count), from);
}
inline void store(float* to, Vec value, Index count = vec_lanes) {
  _mm512_mask_storeu_ps(to, first_lanes(count), value);
}
inline Vec keep_first(Vec value, Index count, Vec rest) {
  return _mm512_mask_blend_ps(first_lanes(count), rest, value);
}
inline Vec fma(Vec a, Vec b, Vec c) {
  return _mm512_fmadd_ps(a, b, c);
}
inline Vec sqrt(Vec value) {
  return _mm512_maskz_sqrt_ps(first_lanes(vec_lanes), value);
}
/// Two 8-bit numbers to a lane, as 16 bits each.
inline Integers load_pairs(const std::int8_t* from) {
  return __builtin_bit_cast(Integers, _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}
/// The dot product of the two 16-bit numbers in each lane.
inline Integers multiply_pairs(Integers a, Integers b) {
  return __builtin_bit_cast(Integers,
                            _mm512_madd_epi16(__builtin_bit_cast(__m512i, a), __builtin_bit_cast(__m512i, b)));
}
inline bool has_vnni() {
  return __builtin_cpu_supports("avx512vnni");
}
/// sums + multiply_pairs(a, b), in VNNI's one instruction. As assembly it needs no second build of every kernel.
inline Integers add_pair_products(Integers sums, Integers a, Integers b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

#else

using Vec = __m256;
using Integers = std::int32_t __attribute__((vector_size(32)));
inline constexpr Index vec_lanes = 8;
inline constexpr int max_tile_rows = 6;
inline constexpr int tile_panels = 1;

inline __m256i first_lanes(Index count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec splat(float value) {
  return _mm256_set1_ps(value);
}
inline Vec load(const float* from, Index count = vec_lanes) {
  return count == vec_lanes ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}
inline void store(float* to, Vec value, Index count = vec_lanes) {
  if (count == vec_lanes) {
    _mm256_storeu_ps(to, value);
  } else {
    _mm256_maskstore_ps(to, first_lanes(count), value);
  }
}
inline Vec keep_first(Vec value, Index count, Vec rest) {
  return count == vec_lanes ? value : _mm256_blendv_ps(rest, value, _mm256_castsi256_ps(first_lanes(count)));
}
inline Vec fma(Vec a, Vec b, Vec c) {
  return _mm256_fmadd_ps(a, b, c);
}
inline Vec sqrt(Vec value) {
  return _mm256_sqrt_ps(value);
}
inline Integers load_pairs(const std::int8_t* from) {
  return __builtin_bit_cast(Integers, _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
inline Integers multiply_pairs(Integers a, Integers b) {
  return __builtin_bit_cast(Integers,
                            _mm256_madd_epi16(__builtin_bit_cast(__m256i, a), __builtin_bit_cast(__m256i, b)));
}

#endif

using Words = std::uint32_t __attribute__((vector_size(sizeof(Vec))));
using Halves = std::uint16_t __attribute__((vector_size(sizeof(Vec) / 2)));

/// Each number in the low bits of a lane.
inline Words load_halves(const std::uint16_t* from) {
#ifdef __AVX512F__
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  return __builtin_bit_cast(Words, _mm512_maskz_cvtepu16_epi32(first_lanes(vec_lanes), halves));
#else
  return __builtin_bit_cast(Words, _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
}

/// From bf16.
inline Vec load(const std::uint16_t* from) {
  return __builtin_bit_cast(Vec, load_halves(from) << 16);
}

inline Index smaller(Index a, Index b) {
  return a < b ? a : b;
}

inline Vec larger(Vec a, Vec b) {
  return a > b ? a : b;
}

inline float lane_sum(Vec value) {
  float sum = 0;
  for (Index lane = 0; lane < vec_lanes; ++lane) sum += value[lane];
  return sum;
}

inline float lane_maximum(Vec value) {
  float best = value[0];
  for (Index lane = 1; lane < vec_lanes; ++lane) best = value[lane] > best ? value[lane] : best;
  return best;
}

/// Calls body(offset, lanes) for each vector of `count` floats; only the last has fewer than vec_lanes.
template <class Body>
[[gnu::always_inline]] inline void for_each_vec(Index count, const Body& body) {
  Index offset = 0;
  for (; offset + vec_lanes <= count; offset += vec_lanes) body(offset, vec_lanes);
  if (offset < count) body(offset, count - offset);
}

/// Below this, exp gives exactly 0, which keeps slow subnormal numbers out of the products that follow.
inline constexpr float exp_floor = -64.0F;

/// For x <= 0. NaN stays NaN.
inline Vec exp_nonpositive(Vec x) {
  constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const Vec shifted = fma(x, splat(std::numbers::log2e_v<float>), splat(rounder));
  const Vec power = shifted - rounder;
  // ln 2 in two parts, the first so short that its product with the power is exact.
  constexpr float ln2_high = 355.0F / 512;
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const Vec rest = fma(power, splat(-ln2_low), fma(power, splat(-ln2_high), x));
  Vec series = splat(1.0F / 5040);
  series = fma(series, rest, splat(1.0F / 720));
  series = fma(series, rest, splat(1.0F / 120));
  series = fma(series, rest, splat(1.0F / 24));
  series = fma(series, rest, splat(1.0F / 6));
  series = fma(series, rest, splat(0.5F));
  series = fma(series, rest, splat(1.0F));
  series = fma(series, rest, splat(1.0F));
  const auto two_to_power = __builtin_bit_cast(Vec, (__builtin_bit_cast(Integers, shifted) + 127) << 23);
  return x < exp_floor ? Vec{} : series * two_to_power;
}

inline Vec sigmoid(Vec x) {
  const Vec decay = exp_nonpositive(x < 0 ? x : -x);
  return (x < 0 ? decay : splat(1)) / (decay + 1.0F);
}

}  // namespace troupe::TROUPE_ISA
