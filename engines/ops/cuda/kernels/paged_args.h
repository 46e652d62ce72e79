#pragma once

#include <cstdint>

#include "engines/ops/common/basics.h"

namespace troupe::cuda {

/// A block of the paged attention kernel takes this many pairs of a row and a query head, all of one KV head.
inline constexpr int narrow_tile = 16;
inline constexpr int wide_tile = 64;

/// One call of paged attention. An item is some neighbouring rows and a run of keys. It gives a part for each row: the
/// attention over the keys of that run that the row sees, and the base-2 logarithm of their mass.
struct PagedArgs {
  int tile, items;
  int heads, kv_heads, head_dim;
  int window;  ///< As in KvSpec.
  float scale;
  const void* queries;  ///< [rows, heads, head_dim]
  const void* cache;    ///< [pages, page_tokens, 2, kv_heads, head_dim]
  void* parts;
  float* log2_masses;
  const std::int32_t* positions;  ///< For each row.
  const std::int32_t* pages;

  // For each item.
  const std::int32_t* first_rows;
  const std::int32_t* row_counts;   ///< 0 for padding.
  const std::int32_t* first_pages;  ///< Into `pages`. One more entry has the length of `pages`.
  const std::int32_t* first_keys;   ///< The position of the item's first key, which begins a page.
  const std::int32_t* key_counts;
  const std::int32_t* first_parts;
  const std::int32_t* counting;  ///< 0, 1, 2 and so on, at least to 1. FlashInfer reads this and `zeros`.
  const std::int32_t* zeros;
};

constexpr bool flashinfer_takes(Index head_dim) {
  return head_dim == 64 || head_dim == 128 || head_dim == 256;
}

/// In bf16. Only in a build with FlashInfer.
void flashinfer_attention(const PagedArgs& args, void* stream);

}  // namespace troupe::cuda
