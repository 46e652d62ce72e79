#pragma once

#include "engines/ops/cpu_kernels.h"

/// Which heads a GPU's fused attention takes. The kernels choose by these, and the memory estimate follows them.
namespace troupe {

constexpr bool suits_fused_attention(Index head_dim) {
  constexpr Index alignment = 8;
  return head_dim % alignment == 0;
}

/// The other operators need a copy of the keys and values for each query head.
constexpr bool suits_flash_attention(Index value_bytes, Index head_dim) {
  constexpr Index widest_head = 256;
  return value_bytes == 2 && suits_fused_attention(head_dim) && head_dim <= widest_head;
}

}  // namespace troupe
