#pragma once

#include <cmath>

#include "engines/ops/buffer.h"

namespace troupe {

/// A row of the fused projection holds all query heads, then the key heads, then the value heads.
struct HeadShape {
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;

  [[nodiscard]] Index queries_per_key() const { return heads / kv_heads; }
  [[nodiscard]] Index query_width() const { return heads * head_dim; }
  [[nodiscard]] Index qkv_width() const { return (heads + 2 * kv_heads) * head_dim; }
  [[nodiscard]] Index key_column(Index kv_head) const { return (heads + kv_head) * head_dim; }
  [[nodiscard]] Index value_column(Index kv_head) const { return (heads + kv_heads + kv_head) * head_dim; }
  [[nodiscard]] float scale() const { return 1.0F / std::sqrt(static_cast<float>(head_dim)); }
  /// Elements that a token takes in one layer of the KV cache.
  [[nodiscard]] Index cached_width() const { return 2 * kv_heads * whole_panels(head_dim); }
};

}  // namespace troupe
