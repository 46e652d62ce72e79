// Paged attention from FlashInfer's templates. They are no stable interface, so scripts/lib/environment.sh pins the
// release. Troupe plans the work itself, in page_table.cpp, and gives each block one item.

#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>

#include <stdexcept>

#include "engines/ops/cuda/kernels/paged_args.h"

namespace troupe::cuda {
namespace {

using Value = nv_bfloat16;

/// Lengths are given outright, so that items may overlap in their rows and pages.
struct Params : flashinfer::BatchPrefillPagedParams<Value, Value, Value, std::int32_t> {
  PagedArgs args;
};

/// Masks by position, since the rows that share a prompt are at different positions.
struct ByPosition : flashinfer::AttentionVariantBase {
  std::uint32_t qo_len, kv_len, window_left;
  float sm_scale_log2;
  const std::int32_t* positions;
  int first_key;
  std::uint32_t window;

  __device__ ByPosition(const Params& params, std::uint32_t item, std::uint8_t* /*shared*/)
      : qo_len(params.args.row_counts[item]),
        kv_len(params.args.key_counts[item]),
        window_left(kv_len),  // FlashInfer then skips no key by itself.
        sm_scale_log2(params.args.scale * flashinfer::math::log2e),
        positions(params.args.positions + params.args.first_rows[item]),
        first_key(params.args.first_keys[item]),
        window(params.args.window > 0 ? params.args.window : 1U << 31) {}

  /// A later key's distance wraps round to more than any window.
  __device__ __forceinline__ bool LogitsMask(const Params& /*params*/, std::uint32_t /*item*/, std::uint32_t row,
                                             std::uint32_t key, std::uint32_t /*head*/,
                                             std::uint32_t /*kv_head*/) const {
    return __ldg(positions + min(row, qo_len - 1)) - first_key - key < window;
  }
};

template <class Traits>
__global__ __launch_bounds__(Traits::NUM_THREADS) void paged_kernel(const __grid_constant__ Params params) {
  if (params.args.row_counts[blockIdx.x] == 0) return;
  extern __shared__ __align__(16) std::uint8_t storage[];
  flashinfer::BatchPrefillWithPagedKVCacheDevice<Traits, /*SAME_KV_STRIDES=*/true>(
      params, reinterpret_cast<typename Traits::SharedStoragePaged&>(storage));
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("paged attention: ") + cudaGetErrorString(status));
}

template <int tile, int head_dim>
void launch(const Params& params, cudaStream_t stream) {
  constexpr int row_warps = tile / 16;
  constexpr int key_warps = 4 / row_warps;
  constexpr int key_tiles = (tile == narrow_tile ? 2 : 4) / (head_dim > 128 ? 2 : 1);
  using Traits =
      flashinfer::KernelTraits<flashinfer::MaskMode::kCustom, tile, /*NUM_MMA_Q=*/1, key_tiles, head_dim / 16,
                               head_dim / 16, row_warps, key_warps, flashinfer::PosEncodingMode::kNone, Value, Value,
                               Value, float, std::int32_t, ByPosition>;
  constexpr int shared_bytes = sizeof(typename Traits::SharedStoragePaged);
  static_assert(!Traits::IsInvalid() && shared_bytes <= 99 << 10, "every card since Ampere must have room for a block");
  check(cudaFuncSetAttribute(paged_kernel<Traits>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  const dim3 blocks(params.args.items, 1, params.args.kv_heads);
  paged_kernel<Traits><<<blocks, dim3(32, row_warps, key_warps), shared_bytes, stream>>>(params);
  check(cudaGetLastError());
}

template <int tile>
void launch_tile(const Params& params, cudaStream_t stream) {
  if (params.args.head_dim == 64) return launch<tile, 64>(params, stream);
  if (params.args.head_dim == 128) return launch<tile, 128>(params, stream);
  launch<tile, 256>(params, stream);
}

}  // namespace

void flashinfer_attention(const PagedArgs& args, void* stream) {
  const auto table = [](const std::int32_t* words) { return const_cast<std::int32_t*>(words); };
  const std::int64_t keys = args.kv_heads * args.head_dim;
  const std::int64_t strides[] = {panel_width * 2 * keys, 2 * keys, args.head_dim};
  auto* const cache = static_cast<Value*>(const_cast<void*>(args.cache));

  Params params;
  params.args = args;
  params.paged_kv = flashinfer::paged_kv_t<Value, std::int32_t>(
      args.kv_heads, panel_width, args.head_dim, args.items, flashinfer::QKVLayout::kNHD, cache, cache + keys, strides,
      table(args.pages), table(args.first_pages), /*last_page_len=*/nullptr);
  params.q = static_cast<Value*>(const_cast<void*>(args.queries));
  params.q_indptr = table(args.first_rows);
  params.q_stride_n = args.heads * args.head_dim;
  params.q_stride_h = args.head_dim;
  params.num_qo_heads = args.heads;
  params.group_size = flashinfer::uint_fastdiv(args.heads / args.kv_heads);
  params.o = static_cast<Value*>(args.parts);
  params.o_indptr = table(args.first_parts);
  params.lse = args.log2_masses;
  params.request_indices = table(args.counting);
  params.qo_tile_indices = params.kv_tile_indices = table(args.zeros);
  params.kv_chunk_size_ptr = table(args.counting + 1);  // It is read, but matters only where FlashInfer splits keys.
  (args.tile == narrow_tile ? launch_tile<narrow_tile> : launch_tile<wide_tile>)(params,
                                                                                 static_cast<cudaStream_t>(stream));
}

}  // namespace troupe::cuda
