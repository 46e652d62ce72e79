#pragma once

#include <optional>
#include <vector>

#include "engines/model/transformer.h"
#include "engines/ops/attention.h"
#include "engines/ops/delta.h"

namespace troupe {

/// The operations by which a model's mixers see a packed batch, without a cache. Copies are cheap.
struct PackedMixers {
  PackedMixers(const std::vector<Segment>& segments, const Transformer& transformer);

  /// For segments that need no rows outside the batch.
  [[nodiscard]] Mixers mixers() const;

  PackedAttention attention;
  std::optional<PackedDelta> delta;  ///< If the model has such layers.
};

}  // namespace troupe
