#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>

#include "engines/ops/cuda/kernels/launchers.h"

/// Enough of CUDA for Troupe's kernels to run on the host. Each of a block's threads is a fibre, and blocks run one at
/// a time. A warp runs as far ahead as it may, so a missing barrier gives a wrong result. Shared memory is a heap block
/// of the exact size, which starts as NaNs. It does not show races between blocks, or the GPU's own rounding.
namespace troupe::cuda::emulation {

/// What a Queue's `stream` points to, if it is not null.
using HostStream = std::function<void(std::function<void()> kernel)>;

struct Coordinate {
  unsigned x = 0;
};

struct Place {
  Coordinate thread, block, block_size;
  void* shared = nullptr;
};
extern thread_local constinit Place place;

/// Reverses the order of warps and lanes. A missing barrier may show in only one of the two.
void run_backwards(bool backwards);

/// Throws if a launch is impossible, or if only some threads reach a barrier or a shuffle.
void run_grid(Index blocks, int threads, std::size_t shared_bytes, const std::function<void()>& kernel);

void wait_for_block();
std::uint32_t exchange_in_warp(std::uint32_t own, int lane_mask);

}  // namespace troupe::cuda::emulation

// NOLINTBEGIN(readability-identifier-naming): CUDA fixes these names.
#define __global__
#define __device__
#define __host__
#define __launch_bounds__(threads)
#define threadIdx emulation::place.thread
#define blockIdx emulation::place.block
#define blockDim emulation::place.block_size

namespace troupe::cuda::host {

inline void __syncthreads() {
  emulation::wait_for_block();
}

inline float __shfl_xor_sync(unsigned /*lanes*/, float value, int lane_mask) {
  return std::bit_cast<float>(emulation::exchange_in_warp(std::bit_cast<std::uint32_t>(value), lane_mask));
}
// NOLINTEND(readability-identifier-naming)

inline int min(int a, int b) {
  return std::min(a, b);
}

inline float rsqrtf(float value) {
  return 1 / std::sqrt(value);
}

template <class Shared>
Shared& shared() {
  return *static_cast<Shared*>(emulation::place.shared);
}

template <class Shared, class Args>
void launch(void (*kernel)(Args), Index blocks, int threads, Queue queue, const Args& args) {
  if (blocks == 0) return;
  const auto run = [=] { emulation::run_grid(blocks, threads, sizeof(Shared), [&] { kernel(args); }); };
  queue.stream != nullptr ? (*static_cast<const emulation::HostStream*>(queue.stream))(run) : run();
}

}  // namespace troupe::cuda::host
