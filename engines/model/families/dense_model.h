#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engines/model/architecture.h"
#include "engines/model/attention.h"
#include "engines/model/config_reader.h"
#include "engines/model/mlp.h"

namespace troupe::family {

/// A model whose every layer is attention and an MLP. A family adjusts the parts, and then builds it.
struct DenseModel {
  Architecture model;  ///< Without its layers.
  Index layer_count = 0;
  AttentionSettings attention;
  MlpSettings mlp;
  std::vector<Index> windows;  ///< By layer, with 0 for full attention. Empty if the model has no sliding windows.
  /// The names of each layer's norms. `layer` adds the blocks.
  Layer norm_names{.mixer = {.norm = "input_layernorm"}, .feed_forward = {.norm = "post_attention_layernorm"}};

  /// Layer `index`, from the parts as they are now.
  [[nodiscard]] Layer layer(Index index) const;
  [[nodiscard]] Architecture build() const;
};

/// What a family takes where its config leaves a key out.
struct Defaults {
  Index context = 0;
  Index head_dim = 0;  ///< 0 means hidden_size / heads.
  Index kv_heads = 0;  ///< 0 means as many as the query heads.
  double rope_theta = 10000;
  double norm_eps = 1e-6;
  bool tied_head = false;
  std::optional<double> partial_rotary_factor;  ///< Only a family that has this can rotate less than a whole head.
  bool interleaved_rope = false;
  std::optional<Index> intermediate_size;  ///< For a mixture, whose config may have no use for it.
};

/// Reads the keys that Llama's descendants have in common: RMSNorm, RoPE, grouped-query attention and SwiGLU.
DenseModel llama_like(const ConfigReader& config, const Defaults& defaults);

/// The sizes alone, for a family with its own RoPE and activation.
DenseModel llama_sizes(const ConfigReader& config, const Defaults& defaults);

/// The layers of `dense`, where those with a sliding window and those with full attention have a RoPE each. In the
/// configs of transformers 4, `rope_scaling` applies only to the latter. The keys give each one's base, and get their
/// sections here.
Architecture build_with_two_ropes(const ConfigReader& config, DenseModel dense, RopeKeys sliding, RopeKeys full);

Index read_layer_count(const ConfigReader& config, const std::string& key);

/// `layer_types` says which layers have the window, and `slides_by_default` does if the config has none.
std::vector<Index> sliding_windows(const ConfigReader& config, Index layers,
                                   const std::function<bool(Index)>& slides_by_default);

/// Qwen's windows, which are off unless `use_sliding_window` is set.
std::vector<Index> qwen_windows(const ConfigReader& config, Index layers);

}  // namespace troupe::family
