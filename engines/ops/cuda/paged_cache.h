#pragma once

#include <map>
#include <utility>
#include <vector>

#include "engines/ops/cuda/backend.h"
#include "engines/ops/cuda/page_table.h"

namespace troupe::cuda {

/// The GPU's form of KvCache, whose attention reads the pages in place.
class PagedCache {
 public:
  [[nodiscard]] static bool takes(const Backend& backend, const std::vector<KvSpec>& layers);

  PagedCache(const Backend& backend, std::vector<KvSpec> layers, Index pages, const at::TensorOptions& options);

  /// These four are documented in KvCache.
  void prepare(std::span<const CachedSegment> segments);
  void prepare_padded(std::span<const CachedSegment> segments, Index rows);
  at::Tensor attend(Index layer, const AttentionInput& input);
  void release();

 private:
  /// Layers share a table if they have the same window, and as many query heads for each KV head.
  using Kind = std::pair<Index, Index>;

  struct Table {
    TableLayout layout;
    at::Tensor words;
  };

  [[nodiscard]] static Kind kind_of(const KvSpec& layer) { return {layer.window, layer.shape.queries_per_key()}; }
  void begin_pass();

  const Backend* backend_;
  std::vector<KvSpec> specs_;
  std::map<Kind, KvSpec> kinds_;
  Index pages_;
  at::TensorOptions options_;
  std::vector<at::Tensor> layers_;                             ///< Each is [slots, 2, kv_heads, head_dim].
  std::map<Kind, Table> tables_;                               ///< For the next pass.
  std::map<std::pair<Kind, Index>, at::Tensor> padded_words_;  ///< By the number of rows.
};

}  // namespace troupe::cuda
