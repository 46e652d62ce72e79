#pragma once

#include <span>
#include <string>
#include <vector>

#include "engines/hub/model_source.h"
#include "engines/model/rope.h"
#include "engines/ops/cpu_kernels.h"
#include "engines/ops/head_shape.h"
#include "messages/tokens.h"

namespace troupe {

/// What a family's checkpoints call their modules. Several names in a list are joined into one projection. A norm
/// that a family lacks has no name.
struct ModuleNames {
  std::string base;  ///< Before every name but the head's. Checkpoints of the bare transformer lack it.
  std::string tokens;
  std::string positions;  ///< Empty with rotary positions.
  std::string layers;
  std::string attention_norm;
  std::vector<std::string> qkv;
  std::string query_norm;  ///< Of each head, before it is rotated.
  std::string key_norm;
  std::string attention_out;
  std::string attention_out_norm;  ///< Of the branch, before it joins the residual stream.
  std::string mlp_norm;
  std::vector<std::string> mlp_in;
  std::string mlp_out;
  std::string mlp_out_norm;
  std::string final_norm;
  std::vector<std::string> buffers;  ///< Endings of tensors that old checkpoints hold but that are not weights.
};

/// All that tells one decoder-only transformer from another.
struct Architecture {
  ModuleNames names;
  Index vocabulary = 0;
  Index context = 0;
  Index layers = 0;
  Index hidden_size = 0;
  Index intermediate_size = 0;
  HeadShape attention;
  Activation activation = Activation::swiglu;
  double norm_eps = 0;
  bool layer_norm = false;  ///< With a bias; otherwise RMS norm, without.
  Rope rope;
  std::vector<Index> windows;  ///< By layer, how many keys a query sees, or 0 for all. Empty if no layer has a window.
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  bool stored_transposed = false;  ///< Checkpoints hold the layers' projections as [in, out].
  double initializer_range = 0;

  [[nodiscard]] Index kv_bytes_per_token() const { return layers * attention.cached_width() * Index{sizeof(float)}; }

  [[nodiscard]] Index window(Index layer) const { return windows.empty() ? 0 : windows[layer]; }

  /// Throws InputError for an id outside the vocabulary.
  void check_tokens(std::span<const Token> tokens) const;
};

/// Reads config.json. Whatever would change the mathematics and is not supported throws InputError.
Architecture read_architecture(const ModelSource& source);

}  // namespace troupe
