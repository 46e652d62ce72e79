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

/// Which kinds of parallelism split a module's weight or bias. Over any other kind, each rank has a copy.
struct ShardSpec {
  bool tp = false;
  bool fsdp = false;
  /// Of the ranks with a copy, only the primary saves it and counts it in the gradient's norm.
  bool is_primary = true;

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
  /// Set in a rank's shard, where the slot takes the piece's name. Padding has no piece.
  std::optional<TensorPiece> piece;
  ShardSpec shard;
  /// These are as in ParameterSpec.
  bool exact = false;
  std::vector<Index> stored_as;
  Index experts = 0;
  std::vector<std::string> expert_names;

  [[nodiscard]] std::vector<Index> stored_shape() const;
  /// What is stored transposed is the values as a matrix of this many rows.
  [[nodiscard]] Index transposed_rows() const { return experts > 0 ? experts : shape[0]; }
  bool operator==(const TensorSlot&) const = default;
};

struct SublayerModules {
  std::optional<ModuleId> norm;
  ModuleId first = 0;  ///< The block's first parameter. The others follow in their declared order.
  std::optional<ModuleId> output_norm;

  [[nodiscard]] ModuleId earliest() const { return norm.value_or(first); }
};

struct LayerModules {
  SublayerModules mixer;
  SublayerModules feed_forward;
};

/// A module as it was declared.
struct ModuleSpec : ParameterSpec {
  std::optional<Index> layer;
  std::string_view block;  ///< The kind of the block that declared it; empty outside the blocks.
};

/// Named tensors, grouped into modules: those of a model, or of an adapter.
struct TensorLayout {
  std::vector<std::vector<TensorSlot>> modules;  ///< By ModuleId, in the order of the forward pass.

  [[nodiscard]] std::vector<TensorSlot> slots() const;
  [[nodiscard]] Index rows(ModuleId module) const;
};

/// A model's modules, made from its declarations, and where the checkpoint's tensors lie in them.
struct ModelLayout : TensorLayout {
  ModelLayout(Architecture described, Head kind);

  Architecture architecture;
  Head head_kind;
  std::vector<ModuleSpec> specs;  ///< By ModuleId.
  ModuleId tokens = 0;
  std::optional<ModuleId> positions;
  std::vector<LayerModules> layers;
  ModuleId final_norm = 0;
  ModuleId head = 0;  ///< The same as `tokens` when tied.
};

inline constexpr const char* policy_head_name = "lm_head";
inline constexpr const char* value_head_name = "score";

}  // namespace troupe
