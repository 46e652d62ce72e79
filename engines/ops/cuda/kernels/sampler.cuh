#pragma once

#include "engines/ops/cuda/kernels/device.cuh"

/// A block draws a token. As on a CPU, it inverts the distribution in the order of ids, or after top-k or top-p in
/// order of rank, so a seed gives the same token on both. Nothing is sorted, and no sum uses atomics.
namespace troupe::cuda::TROUPE_SIDE {

/// Each step of a search narrows it to one of this many parts: a warp's share of the ids, or a hexadecimal digit.
inline constexpr int search_parts = max_warps;
inline constexpr int draw_threads = search_parts * warp_lanes;

struct DrawShared {
  BlockShared block;
  float of_part[search_parts];
  float of_warp_and_digit[max_warps][search_parts];
};

/// The part in which the running sum passes `target`, from which it subtracts the earlier parts. Rounding can carry a
/// target past the end; a part with no weight is never chosen, even then.
__device__ inline int choose_part(double& target) {
  __syncthreads();
  const float* const weights = shared<DrawShared>().of_part;
  int chosen = 0;
  bool found = false;
  for (int part = 0; part < search_parts && !found; ++part) {
    if (weights[part] <= 0) continue;
    chosen = part;
    found = target < weights[part];
    if (!found) target -= weights[part];
  }
  if (!found) target = INFINITY;
  __syncthreads();
  return chosen;
}

/// The first id at which the running sum of `weight` passes `target`.
template <class Weight>
__device__ int locate(int size, double target, const Weight& weight) {
  int first = 0;
  for (int end = size; end - first > 1;) {
    const auto span = static_cast<int>(blocks_for(end - first, search_parts));
    const int own_first = first + warp_id() * span;
    const int own_end = min(own_first + span, end);
    float sum = 0;
#pragma unroll 4
    for (int id = own_first + lane_id(); id < own_end; id += warp_lanes) sum += weight(id);
    sum = warp_reduce(sum);
    if (lane_id() == 0) shared<DrawShared>().of_part[warp_id()] = sum;
    first += choose_part(target) * span;
    end = min(first + span, end);
  }
  return first;
}

/// A higher logit has a lower key.
__device__ inline std::uint32_t rank_key(float logit) {
  const auto bits = bits_as<std::uint32_t>(logit == 0 ? 0.0F : logit);
  return bits >> 31 != 0 ? bits : ~bits & 0x7fffffffU;
}

/// As `locate`, from the highest logit down, with ties in the order of ids. It finds the key a digit at a time.
template <class T, class Weight>
__device__ int locate_by_rank(const T* logits, int size, double target, const Weight& weight) {
  auto& sums = shared<DrawShared>();
  std::uint32_t key = 0;
  std::uint32_t known = 0;
  for (int shift = 28; shift >= 32 - 8 * static_cast<int>(sizeof(T)); shift -= 4) {
    float of_digit[search_parts] = {};
#pragma unroll 4
    for (int id = thread_id(); id < size; id += draw_threads) {
      const std::uint32_t own = rank_key(widen(logits[id]));
      if ((own & known) != key) continue;
      const float added = weight(id);
#pragma unroll
      for (std::uint32_t digit = 0; digit < search_parts; ++digit) {
        of_digit[digit] += (own >> shift & 15U) == digit ? added : 0;
      }
    }
#pragma unroll
    for (int digit = 0; digit < search_parts; ++digit) {
      const float sum = warp_reduce(of_digit[digit]);
      if (lane_id() == 0) sums.of_warp_and_digit[warp_id()][digit] = sum;
    }
    __syncthreads();
    if (thread_id() < search_parts) {
      float sum = 0;
      for (const auto& of_warp : sums.of_warp_and_digit) sum += of_warp[thread_id()];
      sums.of_part[thread_id()] = sum;
    }
    key |= static_cast<std::uint32_t>(choose_part(target)) << shift;
    known |= 15U << shift;
  }
  return locate(size, target, [&](int id) { return (rank_key(widen(logits[id])) & known) == key ? weight(id) : 0; });
}

/// A row's distribution, over the ids that rank no lower than the last one kept.
template <class T>
struct Distribution {
  const T* logits;
  int size;
  float scale;
  float max = -INFINITY;
  float last_logit = -INFINITY;
  int last_id = INT32_MAX;

  __device__ bool keeps(int id) const {
    const float logit = widen(logits[id]);
    const bool dropped = logit < last_logit || (logit == last_logit && id > last_id);
    return !dropped;
  }
  __device__ float exponent(int id) const { return (widen(logits[id]) - max) * scale; }
  __device__ float operator()(int id) const { return keeps(id) ? expf(exponent(id)) : 0; }

  __device__ void cut_after(int id) {
    last_logit = widen(logits[id]);
    last_id = id;
  }

  __device__ float total() const {
    float sum = 0;
#pragma unroll 8
    for (int id = thread_id(); id < size; id += draw_threads) sum += (*this)(id);
    return block_reduce(sum);
  }
};

template <class T>
__device__ void write_kept(const Distribution<T>& distribution, std::int32_t* words, int count) {
  for (int word = thread_id(); word < count; word += draw_threads) {
    std::uint32_t bits = 0;
    for (int id = word * 32; id < min(word * 32 + 32, distribution.size); ++id) {
      if (distribution.keeps(id)) bits |= 1U << id % 32;
    }
    words[word] = static_cast<std::int32_t>(bits);
  }
}

template <class T>
__global__ __launch_bounds__(draw_threads) void draw_kernel(DrawArgs args) {
  const DrawSettings draw = args.settings[blockIdx.x];
  const int size = args.vocabulary;
  const T* const logits = static_cast<const T*>(args.logits) + static_cast<Index>(draw.row) * size;
  std::int32_t* const result = args.results + Index{blockIdx.x} * (2 + args.kept_words);
  const bool greedy = draw.temperature == 0;
  Distribution<T> distribution{logits, size, greedy ? 1 : 1 / static_cast<float>(draw.temperature)};
#pragma unroll 8
  for (int id = thread_id(); id < size; id += draw_threads) {
    distribution.max = fmaxf(distribution.max, widen(logits[id]));
  }
  distribution.max = block_reduce(distribution.max, Max{});
  float total = distribution.total();

  int token = 0;
  if (!(total < INFINITY)) {
    total = NAN;
  } else if (greedy) {
    token = locate(size, 0, [&](int id) { return widen(logits[id]) == distribution.max ? 1.0F : 0.0F; });
  } else if (draw.top_k == 0 && draw.top_p >= 1) {
    token = locate(size, draw.uniform * total, distribution);
  } else {
    if (draw.top_k > 0 && draw.top_k < size) {
      distribution.cut_after(locate_by_rank(logits, size, draw.top_k - 1, [](int /*id*/) { return 1.0F; }));
      total = distribution.total();
    }
    if (draw.top_p < 1) {
      constexpr double just_below = 1 - 1e-12;  // Top-p ends where the sum reaches its target, not where it passes it.
      distribution.cut_after(locate_by_rank(logits, size, draw.top_p * total * just_below, distribution));
      total = distribution.total();
    }
    token = locate_by_rank(logits, size, draw.uniform * total, distribution);
    write_kept(distribution, result + 2, args.kept_words);
  }
  if (thread_id() != 0) return;
  result[0] = token;
  result[1] = bits_as<std::int32_t>(distribution.exponent(token) - logf(total));
}

inline void launch_draw(const DrawArgs& args, Queue queue) {
  with_type(queue, [&](auto value) {
    launch<DrawShared>(draw_kernel<decltype(value)>, args.draws, draw_threads, queue, args);
  });
}

}  // namespace troupe::cuda::TROUPE_SIDE
