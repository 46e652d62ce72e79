#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "engines/model/architecture.h"
#include "engines/model/head.h"
#include "engines/support/tensor_pieces.h"

namespace troupe {

using ModuleId = std::size_t;

/// How ranks split a module's weight or bias. Where they do not, each has a copy.
struct ShardSpec {
  bool tp = false;
  bool fsdp = false;
  bool is_primary = true;  ///< Of all the copies, this is the one that is read, and that counts in the gradient's norm.

  bool operator==(const ShardSpec&) const = default;
};

/// A tensor of the checkpoint, as some rows of a module's weight or bias.
struct TensorSlot {
  std::string name;
  ModuleId module = 0;
  bool is_bias = false;
  Index first_row = 0;
  std::vector<Index> shape;  ///< As the model computes with it: a projection is [out, in].
  bool stored_transposed = false;
  std::optional<TensorPiece> piece;  ///< In a rank's share, which names the slot after it. Padding has no name.
  ShardSpec shard;

  [[nodiscard]] std::vector<Index> stored_shape() const;
  bool operator==(const TensorSlot&) const = default;
};

struct LayerModules {
  ModuleId attention_norm, qkv;
  std::optional<ModuleId> query_norm, key_norm;
  ModuleId attention_out;
  std::optional<ModuleId> attention_out_norm;
  ModuleId mlp_norm, mlp_in, mlp_out;
  std::optional<ModuleId> mlp_out_norm;
};

/// Named tensors, grouped into modules: those of a model, or of an adapter.
struct TensorLayout {
  std::vector<std::vector<TensorSlot>> modules;  ///< By ModuleId, in the order of the forward pass.

  [[nodiscard]] std::vector<TensorSlot> slots() const;
  [[nodiscard]] Index rows(ModuleId module) const;
};

/// A model's modules, and where the checkpoint's tensors lie in them. Projections that read the same input are one
/// module, since one wide product is faster than several narrow ones.
struct ModelLayout : TensorLayout {
  ModelLayout(Architecture described, Head kind);

  Architecture architecture;
  Head head_kind;
  ModuleId tokens = 0;
  std::optional<ModuleId> positions;
  std::vector<LayerModules> layers;
  ModuleId final_norm = 0;
  ModuleId head = 0;  ///< The same as `tokens` when tied.
};

inline constexpr const char* policy_head_name = "lm_head";
inline constexpr const char* value_head_name = "score";

}  // namespace troupe
