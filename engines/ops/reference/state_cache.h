#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engines/ops/reference/reference_delta.h"

namespace troupe::reference {

/// The reference form of StateCache. Each layer gathers its segments' states, advances them, and scatters them back.
class StateCache {
 public:
  StateCache(std::vector<DeltaShape> layers, Index slots, at::Device device);

  /// These are documented in StateCache.
  void prepare(std::span<const CachedSegment> segments);
  void prepare_padded(std::span<const CachedSegment> segments, Index rows);
  void set_dry_run(bool dry);
  at::Tensor advance(Index layer, const DeltaInput& input);
  void release();

 private:
  /// Segments that advance together.
  struct Wave {
    at::Tensor sources;
    at::Tensor targets;
    at::Tensor rows;                    ///< Undefined if they are all the rows, in order.
    std::optional<DeltaChunks> chunks;  ///< None if each segment has one row.
  };

  void begin_pass();
  void add_wave(std::vector<CachedSegment> segments, bool has_all_rows);

  std::vector<DeltaShape> shapes_;
  Index slots_;
  at::Device device_;
  Index conv_taps_ = 0;
  std::vector<DeltaStates> layers_;
  std::vector<Wave> waves_;
  std::map<Index, Wave> padded_;  ///< By rows. A CUDA graph holds their addresses.
  at::Tensor true_targets_;       ///< Of the last padded pass.
};

}  // namespace troupe::reference
