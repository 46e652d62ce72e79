#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engines/ops/common/delta_operands.h"

/// The gated delta net in ATen. It computes in fp32, whatever the input's type.
namespace troupe::reference {

/// The states of several sequences.
struct DeltaStates {
  at::Tensor inputs;    ///< [sequences, conv_taps - 1, qkv_width]: the last ones.
  at::Tensor matrices;  ///< [sequences, value_heads, key_dim, value_dim]

  static DeltaStates zeros(Index sequences, const DeltaShape& shape, at::Device device);
  [[nodiscard]] DeltaStates select(const at::Tensor& sequences) const;
};

/// Runs of rows that do not depend on each other, cut into chunks. The runs' first chunks come first, then the second
/// chunks of those that have one, and so on, so each step of the scan takes all the runs that are left.
struct DeltaChunks {
  /// The runs must come longest first.
  DeltaChunks(std::span<const RunTree::Run> runs, Index conv_taps, at::Device device);

  Index tokens;                ///< In a chunk.
  std::vector<Index> running;  ///< How many chunks each step has.
  at::Tensor rows;             ///< The runs' rows, end to end.
  at::Tensor windows;          ///< Each run's last inputs and then its rows, among all states' inputs and all rows.
  at::Tensor last_inputs;      ///< Among `windows`.
  at::Tensor chunk_windows;    ///< For each place in a chunk, where its token's window starts.
  at::Tensor chunk_rows;       ///< For each place in a chunk, its token's row.
  at::Tensor is_token;         ///< For each place in a chunk, 0 if it is padding.
  at::Tensor places;           ///< Of each of `rows` in the chunks.
};

/// The chunked form. It is differentiable, takes `states` to the runs' ends, and gives the outputs of `chunks.rows`.
at::Tensor delta_chunks(const DeltaInput& input, const DeltaChunks& chunks, DeltaStates& states);

/// The recurrent form, in which each row is the next token of its own sequence. It changes `states` in place.
at::Tensor delta_step(const DeltaInput& input, DeltaStates& states);

/// A RunTree by depth: each level starts from states that the level before has left.
struct DeltaLevels {
  DeltaLevels(const RunTree& tree, Index conv_taps, at::Device device);

  struct Level {
    DeltaChunks chunks;
    /// Each run's place in the level before. For the roots, 0 stands for zeros and 1 for the rows before the batch.
    at::Tensor parents;
  };

  std::vector<Level> levels;
  at::Tensor places;  ///< Of each row among the levels' outputs.
  std::size_t last_level = 0;
  Index last_place = 0;  ///< Of the last segment, in its level.
};

/// The backward pass computes it again, since its fp32 intermediates would outweigh all other activations.
DeltaOutput packed_delta(const DeltaInput& input, const std::shared_ptr<const DeltaLevels>& plan,
                         const DeltaState& before);

}  // namespace troupe::reference
