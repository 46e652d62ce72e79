#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// A low-rank adapter, which trains in place of the model's weights. A model that comes with an adapter continues that
/// one, and whatever is set here must then agree with it.
struct LoraSettings {
  std::int64_t rank = 0;        ///< 0 trains every weight.
  std::optional<double> alpha;  ///< The update is scaled by alpha / rank. By default 32.
  /// `attention`, `mlp`, `unembedding`, or the end of a module's name. By default the first two.
  std::vector<std::string> targets;
  std::optional<std::uint64_t> seed;  ///< For a new adapter's weights. By default the engine's.
};

}  // namespace troupe
