#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "engines/ops/common/basics.h"

/// Sizes and positions that operations are given. Nothing here needs LibTorch.
namespace troupe {

constexpr Index ceil_div(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr Index whole_panels(Index columns) {
  return ceil_div(columns, panel_width) * panel_width;
}

constexpr bool is_gated(Activation kind) {
  return kind != Activation::gelu_tanh;
}

struct NormKind {
  double eps = 0;
  bool layer_norm = false;     ///< LayerNorm, which has a bias, in place of RMSNorm.
  bool zero_centered = false;  ///< The gain is 1 + weight, as in Gemma.
};

/// A row of the fused projection holds all query heads, then the key heads, then the value heads.
struct HeadShape {
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  std::optional<double> softmax_scale;  ///< In place of 1 / sqrt(head_dim).

  [[nodiscard]] Index queries_per_key() const { return heads / kv_heads; }
  [[nodiscard]] Index query_width() const { return heads * head_dim; }
  [[nodiscard]] Index qkv_width() const { return (heads + 2 * kv_heads) * head_dim; }
  [[nodiscard]] Index key_column(Index kv_head) const { return (heads + kv_head) * head_dim; }
  [[nodiscard]] Index value_column(Index kv_head) const { return (heads + kv_heads + kv_head) * head_dim; }
  [[nodiscard]] float scale() const {
    return softmax_scale ? static_cast<float>(*softmax_scale) : 1.0F / std::sqrt(static_cast<float>(head_dim));
  }
  /// Elements that a token takes in one layer of the KV cache.
  [[nodiscard]] Index cached_width() const { return 2 * kv_heads * whole_panels(head_dim); }
};

/// What one attention layer keeps in the KV cache, and reads of it.
struct KvSpec {
  HeadShape shape;
  Index window = 0;  ///< How many keys a query sees, its own included; 0 is all.

  /// The first key that the query at `position` sees.
  [[nodiscard]] Index first_visible(Index position) const {
    return window > 0 && position >= window ? position + 1 - window : 0;
  }
};

/// A gated delta net's heads. A row of its projection holds all queries, then the keys, then the values.
struct DeltaShape {
  Index key_heads = 0;  ///< There are as many query heads. Each serves consecutive value heads.
  Index value_heads = 0;
  Index key_dim = 0;
  Index value_dim = 0;
  Index conv_taps = 0;

  [[nodiscard]] Index values_per_key() const { return value_heads / key_heads; }
  [[nodiscard]] Index key_width() const { return key_heads * key_dim; }
  [[nodiscard]] Index value_width() const { return value_heads * value_dim; }
  [[nodiscard]] Index qkv_width() const { return 2 * key_width() + value_width(); }
  /// The columns of the projection that belong to one key head.
  [[nodiscard]] Index head_channels() const { return qkv_width() / key_heads; }
  /// Floats that one key head keeps for a sequence: its value heads' matrices, and the convolution's last inputs.
  [[nodiscard]] Index head_state_size() const {
    return values_per_key() * key_dim * whole_panels(value_dim) + whole_panels((conv_taps - 1) * head_channels());
  }
  [[nodiscard]] Index state_size() const { return key_heads > 0 ? key_heads * head_state_size() : 0; }
};

/// Consecutive rows of a packed batch, and a node of its prefix tree. They attend causally to each other, to all rows
/// of their prefix, which is an earlier segment that several may share, and to whatever that segment's prefix leads to.
struct Segment {
  Index first_row = 0;
  Index rows = 0;
  Index prefix_first_row = 0;
  Index prefix_rows = 0;
};

/// In the reference form, each segment attends to a copy of its prefix's keys and values. The backward pass keeps those
/// copies only if they have at most this many keys for each row of the batch.
inline constexpr Index kept_copies_per_row = 2;

/// A page of keys is exactly one panel, so attention multiplies by the cache without repacking it.
inline constexpr Index page_tokens = panel_width;

using Page = std::int32_t;

/// A sequence's place in the cache of recurrent states.
using StateSlot = std::int32_t;
inline constexpr StateSlot no_state = -1;

/// The pages that hold a run of tokens. A run starts on a page of its own, so a shared prompt is never copied.
struct PageRun {
  std::span<const Page> pages;
  Index tokens = 0;
  StateSlot state = no_state;  ///< Holds the state after the run's last token, in a model that has one.
};

/// New rows of one sequence. They are the last tokens of `own`, and attend causally to it and to all of `prefix`.
struct CachedSegment {
  Index first_row = 0;
  Index rows = 0;
  PageRun prefix;
  PageRun own;

  /// A response starts from a copy of its prompt's state, and a prompt from none.
  [[nodiscard]] StateSlot starting_state() const { return own.tokens > rows ? own.state : prefix.state; }
};

constexpr bool suits_fused_attention(Index head_dim) {
  constexpr Index alignment = 8;
  return head_dim % alignment == 0;
}

/// Whether FlashAttention takes such heads. The other attention operators need a copy of the keys and values for each
/// query head.
constexpr bool suits_flash_attention(Index value_bytes, Index head_dim) {
  constexpr Index widest_head = 256;
  return value_bytes == 2 && suits_fused_attention(head_dim) && head_dim <= widest_head;
}

}  // namespace troupe
