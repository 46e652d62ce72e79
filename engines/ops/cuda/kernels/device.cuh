#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#include "engines/ops/cuda/kernels/launchers.h"

// A test program may hold both forms of a kernel, so each has its own namespace.
#ifdef __CUDACC__
#define TROUPE_SIDE device
#else
#define TROUPE_SIDE host
#endif

// What the kernels share. They also run on the host, through tests/cuda/host/cuda_on_host.h, and so keep to two rules:
// they start through `launch`, and their shared memory is one struct.
namespace troupe::cuda::TROUPE_SIDE {

#ifdef __CUDACC__
template <class Shared>
__device__ Shared& shared() {
  extern __shared__ __align__(16) char bytes[];
  return *reinterpret_cast<Shared*>(bytes);
}

template <class Shared, class Args>
void launch(void (*kernel)(Args), Index blocks, int threads, Queue queue, const Args& args) {
  if (blocks == 0) return;
  kernel<<<static_cast<unsigned>(blocks), threads, sizeof(Shared), static_cast<cudaStream_t>(queue.stream)>>>(args);
  const cudaError_t status = cudaGetLastError();
  if (status != cudaSuccess) throw std::runtime_error(std::string("a kernel failed: ") + cudaGetErrorString(status));
}
#endif

inline constexpr int warp_lanes = 32;
inline constexpr int max_warps = 16;

struct NoShared {};

/// Begins the shared memory of every kernel that reduces over its block.
struct BlockShared {
  float of_warp[max_warps];
};

__host__ __device__ constexpr Index blocks_for(Index count, Index per_block) {
  return (count + per_block - 1) / per_block;
}

__device__ inline int thread_id() {
  return static_cast<int>(threadIdx.x);
}
__device__ inline int block_threads() {
  return static_cast<int>(blockDim.x);
}
__device__ inline int lane_id() {
  return thread_id() % warp_lanes;
}
__device__ inline int warp_id() {
  return thread_id() / warp_lanes;
}
/// Counts over the whole grid.
__device__ inline Index grid_warp_id() {
  return Index{blockIdx.x} * (block_threads() / warp_lanes) + warp_id();
}

template <class To, class From>
__device__ To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct Bf16 {
  std::uint16_t bits;
};

__device__ inline float widen(float value) {
  return value;
}
__device__ inline float widen(Bf16 value) {
  return bits_as<float>(std::uint32_t{value.bits} << 16);
}

__device__ inline void store(float& to, float value) {
  to = value;
}
/// Rounds to nearest even.
__device__ inline void store(Bf16& to, float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  to.bits = static_cast<std::uint16_t>(value != value ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

inline constexpr int widest_access = 16;

/// Neighbouring values that one instruction loads or stores.
template <class T, int count>
struct alignas(count == 1 ? sizeof(T) : widest_access) Pack {
  using Value = T;
  static constexpr int size = count;

  T values[count];

  __device__ float operator[](int index) const { return widen(values[index]); }
  __device__ void set(int index, float value) { store(values[index], value); }
};

/// Calls `run` with a value of the queue's type.
template <class Run>
void with_type(Queue queue, const Run& run) {
  queue.bf16 ? run(Bf16{}) : run(float{});
}

/// Calls `run` with the widest Pack that rows of `width` at those addresses allow.
template <class Run>
void with_packs(Queue queue, Index width, std::initializer_list<const void*> tensors, const Run& run) {
  with_type(queue, [&](auto value) {
    using T = decltype(value);
    std::uintptr_t offsets = width * sizeof(T);
    for (const void* tensor : tensors) offsets |= reinterpret_cast<std::uintptr_t>(tensor);
    offsets % widest_access == 0 ? run(Pack<T, widest_access / sizeof(T)>{}) : run(Pack<T, 1>{});
  });
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Every lane gets the same result.
template <class Join = Sum>
__device__ float warp_reduce(float value, Join join = {}) {
  for (int lanes = warp_lanes / 2; lanes > 0; lanes /= 2) value = join(value, __shfl_xor_sync(~0U, value, lanes));
  return value;
}

/// Every thread gets the same result.
template <class Join = Sum>
__device__ float block_reduce(float value, Join join = {}) {
  float* const of_warp = shared<BlockShared>().of_warp;
  value = warp_reduce(value, join);
  __syncthreads();  // An earlier result may still be being read.
  if (lane_id() == 0) of_warp[warp_id()] = value;
  __syncthreads();  // Every warp has written.
  value = of_warp[0];
  for (int warp = 1; warp < block_threads() / warp_lanes; ++warp) value = join(value, of_warp[warp]);
  return value;
}

}  // namespace troupe::cuda::TROUPE_SIDE
