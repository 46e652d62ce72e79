#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engines/model/block.h"
#include "engines/model/rope.h"

namespace troupe {

/// Grouped-query attention. The names are Llama's unless a family changes them.
struct AttentionSettings {
  Index hidden_size = 0;
  HeadShape heads;
  /// Null with learned positions. Layers with the same Rope share one table of cosines and sines.
  std::shared_ptr<const Rope> rope;
  /// How many keys a query sees. In a model that has sliding windows, a layer with full attention has 0.
  std::optional<Index> window;
  bool qk_norm = false;  ///< The model's norm on each query and key head, before RoPE: `q_norm` and `k_norm`.
  /// Those two norms take the whole query projection and the whole key projection, in place of each head.
  bool norms_all_heads = false;
  /// If not 0, a query is scaled by 1 + `late_gain` * log(1 + floor(position / `late_period`)).
  double late_gain = 0;
  Index late_period = 0;
  /// Each head of the query projection has a query and then a gate, whose sigmoid scales the head's output.
  bool output_gate = false;
  bool qkv_bias = false;
  bool output_bias = false;
  /// Or one name, if the checkpoint has them fused.
  std::vector<std::string> qkv_names{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string output_name = "self_attn.o_proj";
};

std::shared_ptr<const Block> make_attention(AttentionSettings settings);

}  // namespace troupe
